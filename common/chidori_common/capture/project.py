"""Reads a project's settings from `chidori.toml` or `pyproject.toml`: its extra source files and ignore rules."""

import glob
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chidori_common.capture.errors import BadSource


def is_secret_name(path: str) -> bool:
    """Return whether a path is named like a `.env` file, which a source never holds and a sandbox never shows."""
    name = path.rpartition("/")[2]
    return name.endswith(".env") or name.startswith((".env.", ".envrc"))


@dataclass(frozen=True, slots=True)
class Project:
    """A folder with chidori's settings, and what those list under `include` and `replay.ignore`."""

    folder: Path
    globs: list[str]
    ignore_rules: str  # This is a JSON list, or is empty. The daemon checks each rule.

    @staticmethod
    def around(start: Path) -> "Project | None":
        """Return the nearest project at or above the folder `start`."""
        for folder in (start, *start.parents):
            for path in (folder / "chidori.toml", folder / "pyproject.toml"):
                if (settings := _settings_in(path)) is not None:
                    _require_known(settings, path)
                    return Project(folder, _globs_of(settings, path), _rules_of(settings, path))
        return None

    def included(self) -> list[Path]:
        """Return the files that the project's globs match."""
        names = (name for pattern in self.globs for name in glob.iglob(pattern, root_dir=self.folder, recursive=True))
        return [path for name in names if (path := self.folder / name).is_file() and "__pycache__" not in path.parts]


def ignore_rules_around(folder: Path) -> str:
    """Return the ignore rules of the nearest project at or above a folder, as `Launch.ignore_rules` takes them."""
    project = Project.around(folder)
    return project.ignore_rules if project else ""


def _settings_in(path: Path) -> Any:
    """Return chidori's settings in a TOML file, or None if the file is missing or has none."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.name == "chidori.toml":
            return tomllib.loads(text)
        # Somebody else's broken pyproject.toml, further up, is no reason to refuse an agent.
        return tomllib.loads(text).get("tool", {}).get("chidori") if "tool.chidori" in text else None
    except OSError:
        return None
    except (ValueError, RecursionError) as error:
        raise BadSource(f"{path} is not TOML in UTF-8: {error}") from None


def _require_known(settings: Any, path: Path) -> None:
    if not isinstance(settings, dict) or settings.keys() - {"include", "replay"}:
        raise BadSource(f'{path}: the only settings are include = ["prompts/*.md"] and [[replay.ignore]] tables')


def _globs_of(settings: dict[str, Any], path: Path) -> list[str]:
    globs = settings.get("include", [])
    if not isinstance(globs, list) or not all(isinstance(each, str) for each in globs):
        raise BadSource(f'{path}: include takes a list of globs, as in include = ["prompts/*.md"]')
    if outside := [each for each in globs if each.startswith("/") or ".." in each.split("/")]:
        raise BadSource(f"{path}: {outside[0]!r} leaves the project's folder; give a glob inside it")
    return globs


def _rules_of(settings: dict[str, Any], path: Path) -> str:
    match settings.get("replay", {}):
        case {"ignore": list(rules), **others} if not others:
            if all(isinstance(rule, dict) and all(isinstance(each, str) for each in rule.values()) for rule in rules):
                return json.dumps(rules)
        case dict(empty) if not empty:
            return ""
    raise BadSource(f"{path}: [replay] takes only tables headed [[replay.ignore]], whose values are strings")
