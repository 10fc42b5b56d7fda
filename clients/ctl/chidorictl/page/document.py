"""Wraps a page's contents, style and scripts in one HTML file that loads nothing."""

import base64
import hashlib
import html
from importlib.resources import files

import orjson

from chidori_common.views.shapes import Json

_SCRIPTS = ("elements.js", "conversations.js", "timeline.js", "page.js")


def render(title: str, contents: Json) -> bytes:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    # Nothing may load, and nothing else may run, even if recorded text were ever to become markup.
    policy = f"default-src 'none'; base-uri 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    # With every `<` escaped, no recorded text can end the script element.
    data = orjson.dumps(contents).decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)} · run report</title>
<style>{style}</style>
<body>
<noscript>This report needs JavaScript. It loads nothing from the network.</noscript>
<script type="application/json" id="contents">{data}</script>
<script>{script}</script>
</body>
</html>
""".encode()


def _asset(name: str) -> str:
    return (files("chidorictl.page") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
