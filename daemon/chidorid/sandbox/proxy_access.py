"""How a sandboxed process reaches the daemon's gateway and proxy, which are its only network."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from chidorid.sandbox.view import View

# A program that has lost its variables, or ignores them, finds its authorities in one of these files.
_SYSTEM_BUNDLES = (Path("/etc/ssl/certs/ca-certificates.crt"), Path("/etc/pki/tls/certs/ca-bundle.crt"))
_PYTHON_BUNDLE = "certifi/cacert.pem"
_USER = "chidori"
_OWN_HOSTS = "localhost,127.0.0.1,::1"


@dataclass(frozen=True, slots=True)
class ProxyAccess:
    """The daemon's `port` and Unix `socket`, and the folder with the certificates that a process must trust."""

    port: int
    socket: Path
    certificates: Path
    trust_variables: Callable[[], Mapping[str, str]]  # The first call writes the certificates.

    def mounts(self, view: View) -> list[str]:
        """Return bubblewrap's arguments that put our list of authorities over the lists that the view has."""
        bundle, layers = self.trust_variables()["SSL_CERT_FILE"], view.layers()
        candidates = (
            *_SYSTEM_BUNDLES,
            *(each / _PYTHON_BUNDLE for each in view.read if each.name.endswith("-packages")),
        )
        argv = []
        for path in sorted({each.resolve() for each in candidates if each.is_file()}):
            if next((mode for top, mode in reversed(layers) if path.is_relative_to(top)), "hidden") == "read":
                argv += ["--ro-bind", bundle, str(path)]
        return argv

    def settings(self, token: str, *, has_own_loopback: bool) -> dict[str, object]:
        """Return what the sandbox's scripts need for a process that the proxy knows by this token."""
        # The token keeps its own spelling here, so that it is recognized as a secret if the program prints it.
        url = f"http://{_USER}:{quote(token, safe=':')}@127.0.0.1:{self.port}"
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": _OWN_HOSTS if has_own_loopback else ""}
        return {
            "port": self.port,
            "socket": str(self.socket),
            "authorization": f"Basic {base64.b64encode(f'{_USER}:{token}'.encode()).decode()}",
            "trust_variables": dict(self.trust_variables()),
            # These are set only where connections cannot be led to the proxy without them.
            "proxy_variables": proxies
            | {name.upper(): value for name, value in proxies.items()}
            | {"NODE_USE_ENV_PROXY": "1"},
        }
