"""A web site on loopback."""

import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

from support.provider import Exchange, Server


@dataclass
class Visit:
    method: str
    path: str
    headers: dict
    body: bytes


class _Page(Exchange):
    def handle_any(self):
        site = self.server.site
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        site.visits.append(Visit(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, self.body))
        site.pages.get(urlsplit(self.path).path, lambda page: page.reply(page.body or b"ok"))(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_any

    def wait_for_hangup(self):
        self.connection.recv(1)

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)


class Site:
    """Notes each request in `visits`, and echoes its body unless `pages` has a function for its path.

    `rule` is the text of a policy rule that lets an agent reach the site.
    """

    def __init__(self, tls=None):
        self.visits, self.pages = [], {}
        self._server = Server(("127.0.0.1", 0), _Page)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.site = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self.rule = (
            f"""[[rule]]\ntarget = "http"\nurl = {{ host = "127.0.0.1", port = {self.port} }}\ndecision = "allow"\n"""
        )
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
