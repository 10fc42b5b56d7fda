"""Where a mirror lies: `<store id>/<generation>/<segment>` in a folder or an object store."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from chidori_journal.errors import StoreUnavailable
from chidori_journal.store import sync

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

    def put(self, name: str, data: bytes) -> None:
        with _reaching():
            self._store.put(name, data)
            for part in (Path(name), *Path(name).parents) if self._folder else ():
                assert self._folder
                sync(self._folder / part)

    def get(self, name: str) -> bytes:
        with _reaching():
            return bytes(self._store.get(name).bytes())

    def delete(self, prefix: str) -> None:
        names = self.names(prefix)
        with _reaching():
            self._store.delete(names)


def segment_name(store_id: str, generation: int, segment: int) -> str:
    return f"{store_id}/{generation:015}/{segment:012}"
