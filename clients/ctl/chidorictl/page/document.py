"""Wraps a page's contents, and the console's style and script for a report, in one HTML file that loads nothing."""

import base64
import hashlib
import html
import re

import orjson

from chidori_common import console
from chidori_common.views.shapes import Json


def render(title: str, contents: Json) -> bytes:
    style = _asset("report.css")
    # The Markdown parser has such tags in its patterns, and they would end the element.
    script = re.sub(r"<(?=/?script)", r"\\x3C", _asset("report.js"), flags=re.IGNORECASE)
    # Nothing may load, and nothing else may run, even if recorded text were ever to become markup.
    sources = f"style-src {_digest(style)}; script-src {_digest(script)}"
    # With every `<` escaped, no recorded text can end the script element.
    data = orjson.dumps(contents).decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en" data-report>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; {sources}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)} · chidorid</title>
<style>{style}</style>
<script>{script}</script>
</head>
<body>
<div id="root"></div>
<noscript>This report needs JavaScript. It loads nothing from the network.</noscript>
<script type="application/json" id="contents">{data}</script>
</body>
</html>
""".encode()


def _asset(name: str) -> str:
    return (console.ASSETS / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
