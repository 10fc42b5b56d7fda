"""File names that are not UTF-8, as text that JSON and the protocol can carry.

Each byte that is not part of a UTF-8 character is written as a NUL and two hex digits. No real name holds a NUL.
"""

import re

_UNDECODABLE = re.compile("[\udc80-\udcff]")
_ESCAPED = re.compile("\0([89a-f][0-9a-f])")


def to_text(name: bytes) -> str:
    return _UNDECODABLE.sub(lambda found: f"\0{ord(found[0]) - 0xDC00:02x}", name.decode(errors="surrogateescape"))


def to_bytes(text: str) -> bytes:
    return _ESCAPED.sub(lambda found: chr(0xDC00 + int(found[1], 16)), text).encode(errors="surrogateescape")
