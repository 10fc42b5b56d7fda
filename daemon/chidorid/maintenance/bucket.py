"""Where a mirror lies: `<store id>/<generation>/<segment>` in a folder or an object store."""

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
from chidori_journal.storage.lmdb.shipping import Place
from chidori_journal.storage.store import sync

_RETRIES: Any = {"max_retries": 1, "retry_timeout": timedelta(seconds=10)}
_STORE_ID = re.compile(r"[0-9a-f]{16}")


@contextmanager
def _reaching() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise StoreUnavailable(f"cannot reach the mirror: {str(error).splitlines()[0][:300]}") from None


class Bucket:
    def __init__(self, url: str, environ: Mapping[str, str], *, create: bool = False) -> None:
        from obstore import store

        self._folder = None if "://" in url.removeprefix("file://") else Path(url.removeprefix("file://"))
        given = (name for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN") if f"AWS_{name}" in environ)
        keys: Any = {name.lower(): environ[f"AWS_{name}"] for name in given if url.startswith("s3")}
        # The library reads only the process's own variables, which lack systemd's credentials.
        if url.startswith("s3") and (region := environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")):
            keys["region"] = region
        endpoint = environ.get("AWS_ENDPOINT_URL") or environ.get("AWS_ENDPOINT") or ""
        with _reaching():
            if self._folder:
                if create:
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._store: Any = store.LocalStore(self._folder, automatic_cleanup=True)
            else:
                keys |= {"endpoint": endpoint} if endpoint and url.startswith("s3") else {}
                options: Any = {"allow_http": endpoint.startswith("http://")}
                self._store = store.from_url(url, client_options=options, retry_config=_RETRIES, **keys)

    def stores(self) -> list[str]:
        """Their ids. Other folders, such as a disk's lost+found, may lie beside them."""
        return [name for name in self.folders() if _STORE_ID.fullmatch(name)]

    def folders(self, prefix: str = "") -> list[str]:
        with _reaching():
            return sorted(
                each.rpartition("/")[2] for each in self._store.list_with_delimiter(prefix or None)["common_prefixes"]
            )

    def names(self, prefix: str) -> list[str]:
        with _reaching():
            return sorted(each["path"] for batch in self._store.list(prefix) for each in batch)

    def has(self, name: str) -> bool:
        with _reaching(), suppress(FileNotFoundError):
            self._store.head(name)
            return True
        return False

    def end(self, store_id: str) -> tuple[Place, list[str]] | None:
        """The place after the newest segment, and the names of all that its generation has."""
        for generation in reversed(self.folders(store_id)):
            if names := self.names(f"{store_id}/{generation}"):
                return Place(int(generation), int(names[-1].rpartition("/")[2]) + 1), names
        return None

    def create(self, name: str, data: bytes) -> bool:
        """Store an object unless its name is taken, and say whether it was stored. Nothing is ever overwritten."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with _reaching(), suppress(AlreadyExistsError, PreconditionError, FileExistsError):
            if self._folder:
                _create_file(self._folder, Path(name), data)
            else:
                self._store.put(name, data, mode="create", use_multipart=False)
            return True
        return False

    def get(self, name: str) -> bytes:
        with _reaching():
            return bytes(self._store.get(name).bytes())

    def delete(self, prefix: str) -> None:
        names = self.names(prefix)
        with _reaching():
            self._store.delete(names)
            if self._folder:  # A put that was killed leaves a draft, which is not listed.
                shutil.rmtree(self._folder / prefix, ignore_errors=True)


def _create_file(folder: Path, name: Path, data: bytes) -> None:
    """The file is synced before it gets its name, so that a power cut leaves it whole or absent."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{name}#{secrets.randbits(48)}"  # obstore lists no name that ends so.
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
