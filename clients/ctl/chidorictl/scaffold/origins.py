"""Chooses where a new project gets the daemon and its SDK from."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from chidori_client.errors import ChidoriError
from chidori_common import sdk_origin
from chidori_common.sdk_origin import Origin
from chidorictl.exits import UsageError

_CHOICES = "a checkout of chidorid, a folder that `make dist` has filled, or a git URL"
# These characters mean nothing special to pip, npm or git.
_GIT_URL = re.compile(r"(?:git\+)?((?:https?|ssh|git|file)://[\w.:@%-]*/[\w.~%+/-]+)(?:@(\w[\w./-]*))?", re.ASCII)
_SSH_SHORTHAND = re.compile(r"^([\w.-]+@[\w.-]+):/?")


def choose(given: str) -> Origin:
    """Return the origin that `--from` names, or else that of this chidorictl. A git URL's commit may be a branch."""
    if not given:
        if not (origin := sdk_origin.find()).is_known:
            raise ChidoriError(
                "the SDKs are in no registry, and the place that this chidorictl was installed from is unknown or "
                f"gone; give --from with {_CHOICES}"
            )
        return origin
    folder = Path(given).resolve()
    if (folder / "clients/python/chidori_client").is_dir():
        return Origin("checkout", folder.as_uri())
    if any(folder.glob("chidorid-*.whl")):
        return Origin("dist", folder.as_uri())
    if not (found := _GIT_URL.fullmatch(_SSH_SHORTHAND.sub(r"ssh://\1/", given))):
        raise UsageError(f"--from takes {_CHOICES}, as in https://HOST/chidorid.git@REVISION")
    parts = urlsplit(found[1])
    if parts.password or (parts.username and parts.scheme != "ssh"):
        raise UsageError("the URL of --from is written into the project; leave out its credentials, and let git ask")
    return Origin("git", found[1], found[2] or "")
