"""Telling other daemons which labels to erase from their replaced stores, without storing the labels' values.

Each erasure leaves a row in the table `notes` with the labels' keys and a salted digest of their values. The rows are
removed once every daemon has confirmed.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence

import orjson

from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.store import StoreReader

_PREFIX = b"erased/"


def record(labels: Mapping[str, str]) -> PutKeys:
    keys, salt = sorted(labels), secrets.token_hex(16)
    return PutKeys([("notes", _PREFIX + salt.encode(), orjson.dumps([keys, salt, _digest(keys, salt, labels)]))])


def recorded(store: StoreReader) -> list[str]:
    return [value.decode() for _, value in store.scan_keys("notes", _PREFIX)]


def forget_all(store: StoreReader) -> PutKeys:
    return PutKeys([("notes", key, None) for key, _ in store.scan_keys("notes", _PREFIX)])


def find(records: Sequence[str], candidates: Iterable[Mapping[str, str]]) -> list[dict[str, str]]:
    """Return the labels of each recorded erasure that one of the candidates includes."""
    erasures, found = list(map(orjson.loads, records)), {}
    for labels in candidates if erasures else ():
        for keys, salt, digest in erasures:
            if labels.keys() >= set(keys) and _digest(keys, salt, labels) == digest:
                found[salt] = {key: labels[key] for key in keys}
    return list(found.values())


def _digest(keys: Sequence[str], salt: str, labels: Mapping[str, str]) -> str:
    return hashlib.sha256(orjson.dumps([salt, *(labels[key] for key in keys)])).hexdigest()
