"""The forms of a body. Compression is undone so that secrets can be found, and two bodies can be compared."""

import base64
import zlib

import zstandard

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def decoded(body: bytes, encoding: str, limit_bytes: int) -> bytes | None:
    """Return the plain form of a body, or None if the encoding is unknown, the data is bad or the result too large."""
    encoding = encoding.strip().lower()
    try:
        if encoding in ("gzip", "x-gzip", "deflate"):
            decoder = zlib.decompressobj(_GZIP_OR_ZLIB)
            plain = decoder.decompress(body, limit_bytes + 1)
            is_whole = decoder.eof and not decoder.unused_data
        elif encoding == "zstd":
            if zstandard.frame_content_size(body) > limit_bytes:  # The limit below holds only if no size is given.
                return None
            plain, is_whole = zstandard.ZstdDecompressor().decompress(body, limit_bytes, allow_extra_data=False), True
        else:
            return None
    except (zlib.error, zstandard.ZstdError):
        return None
    return plain if is_whole and len(plain) <= limit_bytes else None


def as_value(body: bytes) -> str | dict[str, str]:
    """Return a body as a JSON value, which is text if it can be."""
    try:
        return body.decode()
    except UnicodeDecodeError:
        return {"$bytes": base64.b64encode(body).decode()}
