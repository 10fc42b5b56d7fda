"""Replaying the prompts of record format 1, which release 0.1.0 wrote.

Its SDKs named MCP tools and wrapped schemas before they made the call, and judged each reply themselves. So its args
are in another form than a turn's, and its results have no `next`.
"""

from collections.abc import Callable
from itertools import islice

import orjson

from chidorid.effects.models import tool_loop
from chidorid.effects.models.tool_loop import NamedTool, Turn
from chidorid.providers import schemas
from chidorid.providers.messages import Json, Tool

_NEWER_ARGS = ("mcp_tools", "answer_schema")
_NO_CACHE = b'"cache":false'  # It was the default, so the SDKs left it out.


def _may_have_newer_args(args: bytes) -> bool:
    """Check the bytes only, so that most prompts need not be parsed."""
    return any(f'"{name}"'.encode() in args for name in _NEWER_ARGS)


def forms_of(args: bytes) -> list[bytes]:
    """Return each way in which format 1 may hold a call with these args, unless it holds them as they are."""
    given = orjson.loads(args) if _may_have_newer_args(args) or _NO_CACHE in args else {}
    form = {name: value for name, value in given.items() if name not in _NEWER_ARGS}
    if form.get("cache") is False:
        del form["cache"]
    if len(form) == len(given):
        return []
    if given.get("answer_schema") is not None:
        form["schema"] = schemas.with_object_at_top(given["answer_schema"])
    if not given.get("mcp_tools"):
        return [orjson.dumps(form)]
    local, remote = ([Tool.check(tool, "tool") for tool in given.get(key, ())] for key in ("tools", "mcp_tools"))
    named = _named(local, remote)
    lists = (
        [each.tool.model_dump() | {"name": each.name} for each in tools] for tools in (_last_of_each(named), named)
    )
    return list(dict.fromkeys(orjson.dumps(form | {"tools": tools}) for tools in lists))


def is_plain_answer(result: Json, args: bytes) -> bool:
    """Whether a result needs no `next` under any rules. That holds for most, and is known without parsing the args."""
    has_calls = any(block["type"] == "tool_call" for block in result["content"])
    return not (has_calls or result["stop_reason"] == "pause_turn" or _may_have_newer_args(args))


def next_step(turn: Turn, result: Json, read_recorded_args: Callable[[], bytes]) -> Json | None:
    """Return what the SDKs did with this reply. They may have run its tools for any reason to stop but two."""
    tools = _named(turn.tools, turn.mcp_tools)
    distinct = _last_of_each(tools)
    if len(distinct) < len(tools) and len(orjson.loads(read_recorded_args()).get("tools", ())) != len(tools):
        tools = distinct
    use_tools = tool_loop.tools_step(tools, result["content"])
    stop_reason = result["stop_reason"]
    if stop_reason in ("max_tokens", "refusal") and (use_tools or turn.answer_schema is not None):
        return {"action": "fail", "message": f"the reply is incomplete: it stopped for {stop_reason}"}
    return use_tools or ({"action": "continue"} if stop_reason == "pause_turn" else tool_loop.answer_step(turn))


def _named(local: list[Tool], remote: list[Tool]) -> list[NamedTool]:
    """Two tools may get the same name. The Go SDK offered both, and ran the first."""
    named = [NamedTool(tool.name, tool) for tool in local]
    for tool in remote:
        short, full = islice(tool_loop.names_for(tool.name), 2)
        named.append(NamedTool(full if any(each.name == short for each in named) else short, tool, is_mcp=True))
    return named


def _last_of_each(tools: list[NamedTool]) -> list[NamedTool]:
    """In the other SDKs, a tool took the place of an earlier one with its name."""
    return list({each.name: each for each in tools}.values())
