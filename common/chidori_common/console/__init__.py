"""The built console. The daemon serves it, and `chidorictl report` embeds it. `make console` builds it from source."""

from pathlib import Path

ASSETS = Path(__file__).parent / "assets"


def asset_names() -> set[str]:
    return {path.name for path in ASSETS.iterdir()}
