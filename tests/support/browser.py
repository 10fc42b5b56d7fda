"""Driving the console in Chromium."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from support import toolchains

SIZES = {
    "laptop": {"viewport": {"width": 1366, "height": 820}},
    "phone": {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True},
}
THEMES = ("light", "dark")

# Text that must stay text. It would run a script, load from elsewhere or reorder its neighbours if it did not.
HOSTILE = '<img src=x onerror="alert(1)"></script>&amp;%25\u202e'

_AXE = toolchains.ROOT / "console/node_modules/axe-core/axe.min.js"
_COLOUR_RULES = ["color-contrast", "link-in-text-block"]
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_REPORT_VIOLATIONS = """
    addEventListener("securitypolicyviolation", (event) => {
        throw new Error(`the content security policy refused ${event.violatedDirective}: ${event.blockedURI}`);
    });
"""
_RUN_AXE = """async (options) => {
    const { violations } = await axe.run({ resultTypes: ["violations"], ...options });
    return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.target}: ${node.failureSummary}`));
}"""


def launch(playwright):
    toolchains.require("chromium")
    return playwright.chromium.launch(executable_path=toolchains.path_of("chromium"), args=_FLAGS)


class Windows:
    """Opens pages, each in a browser profile of its own, and notes whatever they should never do."""

    def __init__(self, browser):
        self._browser, self._contexts, self._faults = browser, [], []

    def open(self, url, *, size="laptop", theme="light", state=None, may_call=()):
        """Open `url`. `state` holds the cookies and the local storage of a session.

        `may_call` has the other origins to which the page may send requests.
        """
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(url))
        options = {"color_scheme": theme, "reduced_motion": "reduce", "locale": "en-US", "timezone_id": "UTC"}
        context = self._browser.new_context(base_url=origin, storage_state=state, **SIZES[size], **options)
        self._contexts.append(context)
        context.set_default_timeout(15_000)
        context.add_init_script(_REPORT_VIOLATIONS)
        context.on("weberror", lambda event: self._faults.append(f"page error: {event.error}"))
        context.on("dialog", self._note_dialog)
        context.on("request", lambda request: self._note_request(request.url, [origin, *may_call]))
        page = context.new_page()
        page.goto(url)
        return page

    def close(self):
        for context in self._contexts:
            context.close()
        assert not self._faults, self._faults

    def _note_dialog(self, dialog):
        self._faults.append(f"a script opened a dialog: {dialog.message}")
        dialog.dismiss()

    def _note_request(self, url, origins):
        if not url.startswith((*(f"{each}/" for each in origins), "data:")):
            self._faults.append(f"a request to another origin: {url}")


def check_screen(page, name):
    """Check what the page shows now with axe, in both themes, and that it does not scroll sideways.

    If SCREENSHOTS names a folder, a picture of each theme is saved there.
    """
    if not page.evaluate("'axe' in window"):
        if not _AXE.exists():
            toolchains.skip("axe-core (`make test-console` installs it)")
        page.evaluate(_AXE.read_text() + "; null")
    width = page.viewport_size["width"]
    for theme in THEMES:
        page.emulate_media(color_scheme=theme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{re.sub(r'[^a-z0-9]+', '-', name)}-{width}-{theme}.png")
        # A theme changes only colours, so the other rules run once.
        violations = page.evaluate(_RUN_AXE, {} if theme == THEMES[0] else {"runOnly": _COLOUR_RULES})
        assert not violations, f"{name}, {theme}:\n" + "\n".join(violations)
    assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} scrolls sideways"
