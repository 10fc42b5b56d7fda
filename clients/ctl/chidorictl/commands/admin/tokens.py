"""`chidorictl token`, which manages the named tokens that clients authenticate with."""

from typing import Annotated

import typer
from typer import Argument, Option

from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json, text
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

app = typer.Typer(help="Create, list and revoke named tokens.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[
    str, Argument(metavar="NAME", callback=text, help="The token's name, under which its approvals are recorded.")
]


@app.command()
def create(
    name: Name,
    role: Annotated[
        str, Option("--role", metavar="ROLE", callback=text, help="operator, backend, approver, worker or reader.")
    ],
    json: Json = False,
) -> None:
    """Print a new token, for CHIDORI_TOKEN. It cannot be shown again."""
    secret = remote().admin.CreateToken(pb.CreateTokenRequest(token=pb.Token(name=name, role=role))).secret
    if json:
        show_json({"name": name, "role": role, "token": secret})
    else:
        show(secret)


@app.command("ls", hidden=True)
@app.command("list")
def list_(json: Json = False) -> None:
    """List the tokens' names and roles."""
    tokens = remote().admin.ListTokens(pb.ListTokensRequest()).tokens
    rows = [(each.name, each.role, wording.timestamp(each.created_at_ms)) for each in tokens]
    if json:
        for row in rows:
            show_json(dict(zip(("name", "role", "created_at"), row, strict=True)))
    elif rows:
        show_table(("NAME", "ROLE", "CREATED"), rows)
    else:
        say("there are no named tokens; `chidorictl token create` makes one")


@app.command()
def revoke(name: Name, json: Json = False) -> None:
    """Have the daemon refuse a token from now on."""
    remote().admin.RevokeToken(pb.RevokeTokenRequest(name=name))
    if json:
        show_json({"name": name, "revoked": True})
    else:
        show(f"revoked {name}")
