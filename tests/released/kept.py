"""Finding and opening what the releases have kept. With `RELEASE_DATA=FOLDER`, the tests take only that folder."""

import json
import lzma
import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASES = (
    [Path(os.environ["RELEASE_DATA"])]
    if "RELEASE_DATA" in os.environ
    else sorted(path.parent for path in HERE.glob("*/names.txt"))
)


def for_each_release(having="names.txt"):
    """Give a test the folder of each release that has kept this file, as its argument `release`."""
    return pytest.mark.parametrize(
        "release", [each for each in RELEASES if (each / having).exists()], ids=lambda each: each.name
    )


def unpacked(file):
    return lzma.decompress(file.read_bytes())


def install_store(box, file):
    (box.home / "store").mkdir()
    (box.home / "store/data.mdb").write_bytes(unpacked(file))


def settle_in(box, file):
    """Tell the daemon where the release's project and interpreter are now, and return the facts in this file."""
    facts = json.loads(unpacked(file))
    box.configure(f"""
        queues.support = {{ concurrency = 2, per_key = 1 }}
        [paths]
        "{facts["root"]}/project" = "{box.project}"
        "{facts["root"]}/venv" = "{sys.prefix}"
    """)
    return facts


def only(new, old):
    """The new value without the keys that have been added since."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: only(new[key], old[key]) for key in new.keys() & old.keys()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(only, new, old))
    return new


def assert_same_views(box, views):
    for view in views:
        assert only(box.lines(*view["command"]), view["printed"]) == view["printed"], view["command"]
