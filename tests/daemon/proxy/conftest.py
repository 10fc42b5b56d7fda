import gzip
import ssl

import pytest
import trustme

from support import toolchains
from support.site import Site

BINARY = bytes(range(256)) * 40


def _stream(page):
    page.send_response(200)
    page.send_header("transfer-encoding", "chunked")
    page.end_headers()
    for piece in (b"one ", "tw\u00f6 ".encode()[:3], "tw\u00f6 ".encode()[3:], b"three", b""):
        page.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))


def _compressed(page):
    if "gzip" in page.headers.get("accept-encoding", ""):
        page.reply(gzip.compress(b"squeezed"), content_encoding="gzip")
    else:
        page.reply(b"squeezed")


@pytest.fixture
def web(box, tmp_path):
    """An HTTPS site at `localhost`, whose authority the daemon trusts. The policy `web.toml` allows it."""
    toolchains.require("bwrap")
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "upstream.pem")
    box.env["SSL_CERT_FILE"] = str(tmp_path / "upstream.pem")
    site = Site(tls=context)
    site.url = f"https://localhost:{site.port}"
    site.rule = site.rule.replace("127.0.0.1", "localhost")
    site.pages |= {
        "/moved": lambda page: page.reply(status=302, location="/compressed"),
        "/compressed": _compressed,
        "/stream": _stream,
        "/binary": lambda page: page.reply(BINARY),
    }
    box.write("web.toml", site.rule)
    yield site
    site.close()
