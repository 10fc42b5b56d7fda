"""Adds to chidori-client what lies outside this folder: its version, and the packages that it shares with chidorid."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_HERE = Path(__file__).resolve().parent
_SHARED = {"chidori_proto": "proto", "chidori_common": "common"}
# The SDK imports none of these, as a contract in the top pyproject.toml checks.
_LEFT_OUT = ("chidori_common/console/", "chidori_common/redaction/finder.py", "chidori_common/views/run_view/")


def _folder_of(package: str) -> Path:
    is_sdist = (_HERE / "PKG-INFO").exists()
    return _HERE / package if is_sdist else _HERE.parents[1] / _SHARED[package] / package


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = runpy.run_path(str(_folder_of("chidori_proto") / "release.py"))["VERSION"]


class SharedPackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        for folder in map(_folder_of, _SHARED):
            for path in folder.rglob("*"):
                name = path.relative_to(folder.parent).as_posix()
                if path.is_file() and "__pycache__" not in path.parts and not name.startswith(_LEFT_OUT):
                    build_data["force_include"][str(path)] = name
