"""Where to get the SDKs that match this chidorid. None is in a registry, so they come from where chidorid did."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from chidori_proto.release import VERSION

GO_MODULE = "chidori.invalid/chidori"

_NPM_TARBALL = f"chidori-client-{VERSION}.tgz"


@dataclass(frozen=True, slots=True)
class Origin:
    """A folder that `make dist` has filled, a git repository at one commit, or a checkout."""

    kind: Literal["dist", "git", "checkout", "unknown"]
    url: str
    commit: str = ""

    @property
    def is_known(self) -> bool:
        return self.kind != "unknown"

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    @property
    def path(self) -> Path:
        """The folder of a local origin."""
        return _path_of(self.url)

    @property
    def daemon_requirement(self) -> str:
        if self.kind == "dist":
            return f"chidorid @ {self.url}/chidorid-{VERSION}-py3-none-any.whl"
        return f"chidorid @ {self.url if self.kind == 'checkout' else self._git_url('@')}"

    @property
    def python_requirement(self) -> str:
        if self.kind == "dist":
            return f"chidori-client @ {self.url}/chidori_client-{VERSION}-py3-none-any.whl"
        if self.kind == "checkout":
            return f"chidori-client @ {self.url}/clients/python"
        return f"chidori-client @ {self._git_url('@')}#subdirectory=clients/python"

    @property
    def npm_spec(self) -> str:
        if self.kind == "dist":
            return f"file:{self.path / _NPM_TARBALL}" if self.is_local else f"{self.url}/{_NPM_TARBALL}"
        return f"file:{self.path}/clients/typescript" if self.kind == "checkout" else self._git_url("#")

    @property
    def pip_command(self) -> str:
        return f"pip install {shlex.quote(self.python_requirement)}"

    @property
    def npm_command(self) -> str:
        if self.kind == "checkout":  # npm would only link to a folder, and the project would depend on its staying.
            return f'npm install "./$(npm pack --silent {shlex.quote(f"{self.path}/clients/typescript")})"'
        return f"npm install {shlex.quote(self.npm_spec)}"

    @property
    def go_command(self) -> str:
        """A shell line that adds the Go SDK to the module of the current folder."""
        if self.kind == "checkout":
            return f"go mod edit -replace {shlex.quote(f'{GO_MODULE}={self.path}/clients/go')} && go mod tidy"
        if self.kind == "dist":
            proxies = f'{shlex.quote(f"{self.url}/go")},"$(go env GOPROXY)"'
            return f"GOPROXY={proxies} GONOSUMDB=chidori.invalid go get {GO_MODULE}@v{VERSION}"
        # Go takes a path with `.git` in it for a repository, and git is told where that really is.
        rewrite = shlex.quote(f"url.{self.url}.insteadOf")
        return (
            f"go mod edit -replace {GO_MODULE}={GO_MODULE}.git/clients/go@{self.commit or 'HEAD'} && "
            f"GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0={rewrite} GIT_CONFIG_VALUE_0=https://{GO_MODULE} "
            f"GOPRIVATE=chidori.invalid go get {GO_MODULE}"
        )

    def advice(self, tool: Literal["pip", "npm", "go"], first: str = "") -> str:
        """Say how to install one SDK, after the shell command `first`."""
        command = {"pip": self.pip_command, "npm": self.npm_command, "go": self.go_command}[tool]
        condition = "" if self.is_known else f"with the git URL of chidorid's repository as {self.url}, "
        return f"{condition}run: {f'{first} && ' if first else ''}{command}"

    def _git_url(self, separator: str) -> str:
        return f"git+{self.url}{separator}{self.commit}" if self.commit else f"git+{self.url}"


def find() -> Origin:
    """Return the origin of the running chidorid. An unknown one has the word `REPOSITORY_URL` as its URL."""
    if _is_checkout(top := Path(__file__).parents[2]):
        return Origin("checkout", top.as_uri())
    from importlib import metadata  # It is slow to import.

    notes = (each.read_text("direct_url.json") for each in metadata.distributions(name="chidorid"))
    origins = (_described_by(json.loads(note)) for note in notes if note)
    return next(filter(None, origins), Origin("unknown", "REPOSITORY_URL"))


def _described_by(note: dict[str, Any]) -> Origin | None:
    """Read the note that an installer leaves (PEP 610). Return None if the SDKs are not, or no longer, there."""
    url: str = note["url"]
    if "vcs_info" in note:
        return Origin("git", url, note["vcs_info"]["commit_id"])
    if "dir_info" in note:
        return Origin("checkout", url.rstrip("/")) if _is_checkout(_path_of(url)) else None
    folder, _, name = url.rpartition("/")
    dist = Origin("dist", folder)
    is_whole = (dist.path / _NPM_TARBALL).is_file() if dist.is_local else name.startswith(f"chidorid-{VERSION}")
    return dist if is_whole else None


def _is_checkout(folder: Path) -> bool:
    return (folder / "clients/python/chidori_client").is_dir()


def _path_of(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))
