"""`chidorictl ui`, which opens the console."""

import html
import os
import sys
from typing import Annotated

from typer import Option

from chidori_client.tooling import Daemon
from chidori_proto.v1 import admin_pb2
from chidorictl.arguments.options import Json
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json


def ui(
    only_print: Annotated[bool, Option("--print", help="Print the sign-in link, and open no browser.")] = False,
    json: Json = False,
) -> None:
    """Open the web console, signed in. This turns the HTTP API on for loopback, if it is off."""
    link = remote().admin.CreateSignInLink(admin_pb2.CreateSignInLinkRequest()).url
    if json:
        show_json({"url": link})
        return
    if not only_print:
        is_opened = _open_in_browser(link)
        say(f"{'if no page has opened' if is_opened else 'found no browser'}, open this link; it works once:")
    show(link)


def _open_in_browser(link: str) -> bool:
    """The browser is given a private file that leads to the link, since other users can read its command line."""
    import webbrowser  # This is slow to import, and no other command needs it.

    # With no display, Python would fall back to a text browser, which cannot run the console.
    if sys.platform == "linux" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    page = Daemon().home / "sign-in.html"
    try:
        page.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        page.touch(0o600)
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">\n')
    except OSError:
        return False
    return webbrowser.open(page.as_uri())


COMMANDS = (ui,)
