"""The certificate authority with which the proxy ends TLS. Only sandboxed programs are told to trust it."""

import os
import ssl
import subprocess
import sys
import tempfile
import threading
from functools import cached_property, lru_cache
from pathlib import Path

# OpenSSL, Go and Rust read the first of these. The others are for programs that bring their own list of authorities.
_BUNDLE_VARIABLES = """
    SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT AWS_CA_BUNDLE HTTPLIB2_CA_CERTS
    CARGO_HTTP_CAINFO DENO_CERT NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
"""
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_CERTIFICATE_START = b"-----BEGIN CERTIFICATE-----"
_KEPT_CONTEXTS = 256


class Authority:
    """Makes the authority on first use, and keeps it on disk, since an agent may outlive the daemon.

    `private_file` has its key and its certificate, and must be hidden from the sandbox. `folder` has only certificates.
    """

    def __init__(self, private_file: Path, folder: Path) -> None:
        self.folder = folder
        self._private_file = private_file
        self._lock = threading.Lock()
        self._context_for = lru_cache(maxsize=_KEPT_CONTEXTS)(self._new_context)

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables that make programs trust the authority, besides those that the host trusts."""
        own = self._pem[self._pem.index(_CERTIFICATE_START) :]
        candidates = (os.environ.get("SSL_CERT_FILE"), ssl.get_default_verify_paths().cafile, *_SYSTEM_BUNDLES)
        trusted = next((Path(each).read_bytes() for each in candidates if each and os.path.isfile(each)), b"")
        self.folder.mkdir(exist_ok=True)
        bundle, alone = self.folder / "bundle.pem", self.folder / "authority.pem"
        _write(bundle, own + trusted)
        _write(alone, own)
        return dict.fromkeys(_BUNDLE_VARIABLES.split(), str(bundle)) | {"NODE_EXTRA_CA_CERTS": str(alone)}

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return a server's TLS settings for the name that the client asks for, or for `host` if it asks for none."""
        return self._context_for(host)

    @cached_property
    def _pem(self) -> bytes:
        with self._lock:  # An agent and a command may start at once, on different threads.
            return self._read_or_create()

    def _read_or_create(self) -> bytes:
        pem = self._private_file.read_bytes() if self._private_file.exists() else b""
        if not pem.endswith(b"-----END CERTIFICATE-----\n"):  # A power cut may have left half of the file.
            # cryptography takes 11 MB, which a daemon that never ends TLS should not keep.
            script = Path(__file__).with_name("certificates.py")
            made = subprocess.run([sys.executable, "-P", script], capture_output=True, check=False)
            if made.returncode:
                raise OSError(f"cannot make the proxy's certificate: {made.stderr.decode().strip()[-200:]}")
            _write(self._private_file, pem := made.stdout)
        return pem

    def _new_context(self, host: str) -> ssl.SSLContext:
        from chidorid.web import certificates  # cryptography is slow to import.

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = self._switch_to_name
        with tempfile.NamedTemporaryFile(dir=self._private_file.parent) as file:  # `ssl` reads keys only from files.
            file.write(certificates.issue(self._pem, host))
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def _switch_to_name(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        if name:
            connection.context = self._context_for(name.lower())


def _write(path: Path, content: bytes) -> None:
    """Replace a file at once, since a running agent may be reading it. Only its owner can read it."""
    if not path.exists() or path.read_bytes() != content:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # A write that fails leaves nothing behind.
            new = Path(folder, path.name)
            new.touch(0o600)
            new.write_bytes(content)
            new.replace(path)
