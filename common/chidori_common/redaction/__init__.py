"""Keeps secrets out of what is stored or shown, by rules that the daemon and its clients share.

- `credentials` decides which values are secret.
- `placeholders` replaces known secrets with named placeholders, and fills those in again.
- `replacer` does the search and replace, in whole texts and in streams.
- `finder` detects the secrets that nobody declared, before a run is exported.
"""
