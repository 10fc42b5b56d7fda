"""Starts JavaScript and TypeScript agents with Node, using the packages of the user's own project.

The modules in `node_loader/` are loaded into the agent's process first, and make Node run the pinned source.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from chidori_common import sdk_origin
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidorid.lacks import HostLacks
from chidorid.languages.base import Command, require

ENDINGS: tuple[str, ...] = (".ts", ".mts", ".js", ".mjs", ".cjs")

_SDK = "chidori-client"
_LOADER = Path(__file__).resolve().with_name("node_loader")
# The daemon reports a script's last line of output as the reason why it failed. By default that is Node's version.
_FLAGS = ("--no-extra-info-on-fatal-exception", "--import", (_LOADER / "register.mjs").as_uri())
_IMPORTS_SDK = re.compile(rb"""\b(?:from|import|require)\s*\(?\s*["']chidori-client["']""")
_PACKAGE = re.compile(rb"""\b(?:from|import|require)\s*\(?\s*["']((?:@[\w.-]{1,100}/)?\w[\w.-]{0,100})["'/]""")
_GET_NODE = "install Node 20.6 or later, as with `conda install -c conda-forge nodejs`, then restart the daemon"


def check(source: Source, launch: Launch) -> None:
    require("node", _GET_NODE)
    needs_sdk = any(
        name.endswith((".ts", ".mts", ".tsx")) or (name.endswith(ENDINGS) and _IMPORTS_SDK.search(content))
        for name, content in source.contents.items()
    )
    if needs_sdk and not _sdk_in(_module_folders(source, launch)):
        advice = sdk_origin.find().advice("npm")
        raise HostLacks(f"{source.tree.entry} needs the TypeScript SDK; in its project, {advice}")


def command(source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
    node, folders = shutil.which("node") or "node", _module_folders(source, launch)
    root = Path(launch.source_root or pinned).resolve()
    linked = [path for folder in folders for path in _linked_packages(folder)]
    manifests = [folder / "package.json" for folder in root.parents if not (folder / "package.json").is_symlink()]
    return Command(
        [node, *_FLAGS, str(root / source.tree.entry)],
        read=(_LOADER, *folders, *linked, *(each for path in linked for each in _above(path)), *manifests),
        env={"CHIDORI_NODE_SDK": str(_sdk_in(folders) or ""), "NODE_PATH": os.pathsep.join(map(str, folders))},
    )


def imported_packages(source: Source) -> set[str]:
    code = (content for name, content in source.contents.items() if name.endswith((*ENDINGS, ".tsx", ".jsx")))
    return {name.decode() for content in code for name in _PACKAGE.findall(content)}


def installed_among(packages: set[str], source: Source, launch: Launch) -> set[str]:
    folders = _module_folders(source, launch) if packages else []
    return {name for name in packages if any(os.path.isdir(folder / name) for folder in folders)}


def _module_folders(source: Source, launch: Launch) -> list[Path]:
    """Return the `node_modules` folders to search: those above the entry, and then those above the working folder."""
    entry_folder = launch.source_root and (Path(launch.source_root) / source.tree.entry).parent
    starts = (Path(start).resolve() for start in (entry_folder, launch.working_folder) if start)
    return list(dict.fromkeys(folder for start in starts for folder in _above(start)))


def _above(start: Path) -> list[Path]:
    """Return the `node_modules` folders at and above `start`."""
    # The sandbox will show these, so a link by that name must not lead to just any folder.
    folders = (each / "node_modules" for each in (start, *start.parents))
    return [folder for folder in folders if os.path.isdir(folder) and folder.resolve().name == "node_modules"]


def _linked_packages(folder: Path) -> Iterator[Path]:
    """Yield the packages that are links to somewhere outside `folder`, as npm's workspaces and `npm link` make."""
    for path in (*folder.glob("*"), *folder.glob("@*/*")):
        if path.is_symlink() and os.path.isfile(path / "package.json") and not path.resolve().is_relative_to(folder):
            yield path.resolve()


def _sdk_in(folders: list[Path]) -> Path | None:
    """Return the folder of the first built TypeScript SDK in these `node_modules` folders."""
    # Installed from a git URL, the package has the layout of the repository.
    places = (each / _SDK / within for each in folders for within in ("", "clients/typescript"))
    return next((sdk.resolve() for sdk in places if os.path.isfile(sdk / "dist/preload.js")), None)
