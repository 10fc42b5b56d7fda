"""The journal, the rules of replay and the store. This package is internal to chidorid: no name here is public.

Each layer imports only from those below it: `fixtures`, `storage`, `replay`, `model`, `errors`.
"""

__all__: list[str] = []
