"""Large values that runs share. The store keeps each once, and all of them begin with the same pieces."""

import hashlib
from random import Random


def document(number):
    return Random("preamble").randbytes(10_000).hex() + Random(number).randbytes(30_000).hex()


def fingerprint(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]
