"""The forms of a body. Compression is undone so that secrets can be found, and two bodies can be compared."""

import base64
import io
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
            reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body), read_across_frames=True)
            plain, is_whole = reader.read(limit_bytes + 1), True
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
