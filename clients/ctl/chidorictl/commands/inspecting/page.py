"""`chidorictl report`, which writes a run as one HTML page."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from chidori_client.errors import ChidoriError
from chidori_common.views import shapes
from chidorictl.arguments.options import Json, RunId
from chidorictl.remote import remote
from chidorictl.views import replacements
from chidorictl.views.output import show, show_json


def report(
    run_id: RunId,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Where to write it; <run id>.html by default.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a run as one HTML page that works offline. It holds prompts, results and source, without secrets."""
    # These are imported here so that the other commands start faster.
    import asyncio

    from chidori_common.redaction.finder import Finder
    from chidorictl.page import contents, document
    from chidorictl.page.reading import RemoteReader
    from chidorictl.page.texts import Texts

    found = remote().get(run_id)
    path = output or Path(f"{found.run.id}.html")
    finder = Finder(os.environ)
    texts = Texts(finder)
    gathered = asyncio.run(contents.gather(RemoteReader(remote(), finder), found.run.id, texts))
    page = document.render(found.run.id, texts.page(gathered))
    try:
        path.write_bytes(page)
    except OSError as error:
        raise ChidoriError(f"cannot write {path}: {error.strerror}; name another file with -o") from None
    name = str(path).encode(errors="replace").decode()
    if json:
        replaced = replacements.as_json(finder.findings)
        show_json({**shapes.summary(found.run), "path": name, "bytes": len(page), "replaced": replaced})
    else:
        replacements.announce(finder.findings)
        show(name)


COMMANDS = (report,)
