"""Gets a project its SDK, and its CI job the daemon.

Neither is in a registry, where anyone could own their names. A repository on a server is named by its URL and commit.
Anything else is copied into the project, since a CI job cannot see this machine's folders.
"""

import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from chidori_client.errors import ChidoriError
from chidori_common.sdk_origin import GO_MODULE, Origin
from chidori_proto.release import VERSION
from chidorictl.scaffold.languages import Language
from chidorictl.views.output import say

FOLDER = "third_party"

_GO_SDK = f"{FOLDER}/chidori"
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_DOWNLOAD_TIMEOUT_S = 60
_OR_DIST = "or run `make dist` in a checkout, and give its dist folder with --from"


@dataclass(frozen=True, slots=True)
class Supplies:
    daemon: str  # a line of a requirements file
    sdk: str  # a line of a requirements file, a version for package.json, or the folder for a `replace` in go.mod
    files: dict[str, bytes] = field(default_factory=dict)  # the copies that these two name


def gather(origin: Origin, language: Language) -> Supplies:
    if origin.kind == "dist":
        return _from_dist(origin.url, language)
    if origin.kind == "checkout":
        return _from_checkout(origin.path, language)
    if not origin.is_local and language != Language.GO and _COMMIT.fullmatch(origin.commit):
        return _by_url(origin, language)
    with _cloned(origin) as (checkout, commit):
        if origin.is_local:
            return _from_checkout(checkout, language)
        pinned = replace(origin, commit=commit)
        if language == Language.GO:  # go.mod cannot name a URL.
            return Supplies(pinned.daemon_requirement, f"./{_GO_SDK}", _go_source(checkout))
        return _by_url(pinned, language)


def _by_url(origin: Origin, language: Language) -> Supplies:
    sdk = origin.python_requirement if language == Language.PYTHON else origin.npm_spec
    return Supplies(origin.daemon_requirement, sdk)


def _copied(daemon: dict[str, bytes], sdk: dict[str, bytes], language: Language) -> Supplies:
    path = _GO_SDK if language == Language.GO else next(iter(sdk))
    prefix = "file:" if language == Language.TYPESCRIPT else "./"
    return Supplies(f"./{next(iter(daemon))}", prefix + path, daemon | sdk)


def _from_dist(url: str, language: Language) -> Supplies:
    def copy(name: str) -> dict[str, bytes]:
        return {f"{FOLDER}/{name}": _read(f"{url}/{name}")}

    daemon = copy(f"chidorid-{VERSION}-py3-none-any.whl")
    match language:
        case Language.PYTHON:
            sdk = copy(f"chidori_client-{VERSION}-py3-none-any.whl")
        case Language.TYPESCRIPT:
            sdk = copy(f"chidori-client-{VERSION}.tgz")
        case Language.GO:
            sdk = _go_archive(f"{url}/go/{GO_MODULE}/@v/v{VERSION}.zip")
    return _copied(daemon, sdk, language)


def _from_checkout(checkout: Path, language: Language) -> Supplies:
    say(f"building the daemon and the SDK for {FOLDER}/")
    match language:
        case Language.PYTHON:
            sdk = _wheel(checkout / "clients/python")
        case Language.TYPESCRIPT:
            sdk = _built("npm", "pack", str(checkout / "clients/typescript"), "--pack-destination", ending=".tgz")
        case Language.GO:
            sdk = _go_source(checkout)
    return _copied(_wheel(checkout), sdk, language)


def _wheel(source: Path) -> dict[str, bytes]:
    if not importlib.util.find_spec("pip") and shutil.which("uv"):  # `uv tool` installs no pip.
        return _built("uv", "build", "--wheel", str(source), "--out-dir", ending=".whl")
    return _built(sys.executable, "-P", "-m", "pip", "wheel", "--no-deps", str(source), "--wheel-dir", ending=".whl")


def _built(*argv: str, ending: str) -> dict[str, bytes]:
    """Run a build whose last word is the flag for its output folder, and return the file that it makes."""
    with TemporaryDirectory() as folder:
        _run(*argv, folder, cwd=folder)
        (built,) = Path(folder).glob(f"*{ending}")
        return {f"{FOLDER}/{built.name}": built.read_bytes()}


def _go_source(checkout: Path) -> dict[str, bytes]:
    module = checkout / "clients/go"
    paths = {path.relative_to(module).as_posix(): path for path in module.rglob("*") if path.is_file()}
    paths.setdefault("LICENSE", checkout / "LICENSE")
    return {f"{_GO_SDK}/{name}": path.read_bytes() for name, path in paths.items() if _is_needed_by_go(name)}


def _go_archive(url: str) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(_read(url))) as archive:
            members = {each.removeprefix(f"{GO_MODULE}@v{VERSION}/"): each for each in archive.namelist()}
            return {f"{_GO_SDK}/{name}": archive.read(each) for name, each in members.items() if _is_needed_by_go(name)}
    except zipfile.BadZipFile:
        raise ChidoriError(f"{url} is damaged; run `make dist` again") from None


def _is_needed_by_go(name: str) -> bool:
    if {"/", "..", "testdata"} & set(PurePosixPath(name).parts):
        return False
    return name in ("go.mod", "go.sum", "LICENSE") or (name.endswith(".go") and not name.endswith("_test.go"))


@contextmanager
def _cloned(origin: Origin) -> Iterator[tuple[Path, str]]:
    """Yield a temporary checkout of a git origin, and the full id of its commit."""
    say(f"fetching {origin.url}")
    with TemporaryDirectory() as folder:
        _run("git", "init", "--quiet", cwd=folder)
        _run("git", "fetch", "--quiet", "--depth=1", "--", origin.url, origin.commit or "HEAD", cwd=folder)
        _run("git", "checkout", "--quiet", "FETCH_HEAD", cwd=folder)
        if not Path(folder, "clients/python/chidori_client").is_dir():
            raise ChidoriError(f"{origin.url} is not chidorid's repository; give that with --from")
        yield Path(folder), _run("git", "rev-parse", "HEAD", cwd=folder).strip()


def _read(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            return bytes(response.read())
    except OSError as error:
        raise ChidoriError(
            f"cannot read {url}: {getattr(error, 'reason', error)}; "
            f"give --from with a folder that `make dist` has filled for release {VERSION}"
        ) from None


def _run(*argv: str, cwd: str) -> str:
    # In a git hook, these would point git at the user's own repository.
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", check=False)
    except FileNotFoundError:
        raise ChidoriError(f"there is no {argv[0]} on your PATH; install it, {_OR_DIST}") from None
    if done.returncode:
        printed = "\n".join(done.stderr.strip().splitlines()[-10:])
        raise ChidoriError(f"`{' '.join(argv)}` failed:\n{printed}\nfix that, {_OR_DIST}")
    return done.stdout
