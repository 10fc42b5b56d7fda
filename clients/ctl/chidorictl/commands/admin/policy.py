"""`chidorictl policy`, which checks policy files."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from chidori_client.tooling import settings
from chidori_common.views import wording
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments.options import Json, stored_run
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

app = typer.Typer(help="Work with policy files.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def check(
    file: Annotated[Path, Argument(metavar="FILE", help="The policy.")],
    run: Annotated[str, Option("--run", metavar="RUN", callback=stored_run, help="A past run to try it on.")] = "",
    json: Json = False,
) -> None:
    """Check a policy file, and show what it would have decided for a run's calls."""
    found = list(remote().runs.CheckPolicy(pb.CheckPolicyRequest(terms=settings.run_policy(file), run_id=run)))
    if not run:
        if json:
            show_json({"valid": True})
        else:
            show(f"{file} is valid")
    elif json:
        for each in found:
            show_json({field.name: getattr(each, field.name) for field in each.DESCRIPTOR.fields})
    else:
        rows = ((str(e.seq), e.decision, e.target, wording.cut(e.label, 50), e.rule, e.reason) for e in found)
        show_table(("SEQ", "DECISION", "TARGET", "CALL", "RULE", "REASON"), rows)
        counts = Counter(each.decision for each in found)
        say(", ".join(f"{counts[decision]:,} {decision}" for decision in ("allow", "ask", "deny")))
