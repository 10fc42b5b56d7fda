"""The folder or object store that holds a mirror. Its objects are named `<store id>/<generation>/<segment>`."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.disk import sync
from chidori_journal.storage.segments import MirrorPosition

_RETRIES: Any = {"max_retries": 1, "retry_timeout": timedelta(seconds=10)}
_STORE_ID = re.compile(r"[0-9a-f]{16}")


@contextmanager
def _reporting_failures() -> Iterator[None]:
    # obstore is slow to load, so this module imports it only once a mirror is used.
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise StoreUnavailable(f"cannot reach the mirror: {str(error).splitlines()[0][:300]}") from None


class Bucket:
    """The objects at a mirror's URL. Every method blocks, and raises `StoreUnavailable` if the URL is unreachable."""

    def __init__(self, url: str, environ: Mapping[str, str], *, create: bool = False) -> None:
        from obstore import store

        self._folder = None if "://" in url.removeprefix("file://") else Path(url.removeprefix("file://"))
        given = (name for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN") if f"AWS_{name}" in environ)
        keys: Any = {name.lower(): environ[f"AWS_{name}"] for name in given if url.startswith("s3")}
        # obstore reads only the process's own variables, and `environ` also has systemd's credentials.
        if url.startswith("s3") and (region := environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")):
            keys["region"] = region
        endpoint = environ.get("AWS_ENDPOINT_URL") or environ.get("AWS_ENDPOINT") or ""
        with _reporting_failures():
            if self._folder:
                if create:
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._store: Any = store.LocalStore(self._folder, automatic_cleanup=True)
            else:
                keys |= {"endpoint": endpoint} if endpoint and url.startswith("s3") else {}
                options: Any = {"allow_http": endpoint.startswith("http://")}
                self._store = store.from_url(url, client_options=options, retry_config=_RETRIES, **keys)

    def stores(self) -> list[str]:
        """Return the ids of the stores that are mirrored here. Other folders, such as lost+found, are left out."""
        return [name for name in self.folders() if _STORE_ID.fullmatch(name)]

    def folders(self, prefix: str = "") -> list[str]:
        with _reporting_failures():
            return sorted(
                each.rpartition("/")[2] for each in self._store.list_with_delimiter(prefix or None)["common_prefixes"]
            )

    def names(self, prefix: str) -> list[str]:
        with _reporting_failures():
            return sorted(each["path"] for batch in self._store.list(prefix) for each in batch)

    def has(self, name: str) -> bool:
        with _reporting_failures(), suppress(FileNotFoundError):
            self._store.head(name)
            return True
        return False

    def end(self, store_id: str) -> tuple[MirrorPosition, list[str]] | None:
        """Return the position after the newest segment and the names in its generation, or None if there is none."""
        for generation in reversed(self.folders(store_id)):
            if names := self.names(f"{store_id}/{generation}"):
                return MirrorPosition(int(generation), int(names[-1].rpartition("/")[2]) + 1), names
        return None

    def create(self, name: str, data: bytes) -> bool:
        """Store an object unless its name is taken, and say whether it was stored. Nothing is ever overwritten."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with _reporting_failures(), suppress(AlreadyExistsError, PreconditionError, FileExistsError):
            if self._folder:
                _create_file(self._folder, Path(name), data)
            else:
                self._store.put(name, data, mode="create", use_multipart=False)
            return True
        return False

    def get(self, name: str) -> bytes:
        with _reporting_failures():
            return bytes(self._store.get(name).bytes())

    def delete(self, prefix: str) -> None:
        names = self.names(prefix)
        with _reporting_failures():
            self._store.delete(names)
            if self._folder:  # A put that was killed leaves a draft, which is not listed.
                shutil.rmtree(self._folder / prefix, ignore_errors=True)


def _create_file(folder: Path, name: Path, data: bytes) -> None:
    """Write and sync a file before giving it its name, so that a power cut leaves it whole or absent."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{name}#{secrets.randbits(48)}"  # obstore lists no name that ends in # and digits.
    try:
        draft.write_bytes(data)
        sync(draft)
        os.link(draft, folder / name)
    finally:
        draft.unlink(missing_ok=True)
    for parent in name.parents:
        sync(folder / parent)


def segment_name(store_id: str, generation: int, segment: int) -> str:
    return f"{store_id}/{generation:015}/{segment:012}"
