"""Asks a model for one turn, for a streamed turn, or for a whole conversation in which it may use tools."""

import mimetypes
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict

import orjson

from chidori_client._codec import annotations, failures, values
from chidori_client._codec.json_schemas import JsonSchema
from chidori_client._effects.caller import Caller
from chidori_client._effects.streams import StreamedCall
from chidori_client._effects.tools import Tool
from chidori_client._runtime.draft import Draft
from chidori_client.errors import (
    ChidoriError,
    InvalidCall,
    InvalidValue,
    RecordedError,
    ReplyError,
    RunStopped,
)
from chidori_client.replies import Delta, Response, ToolCall, response_of

Messages = str | Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    """The keyword arguments that `chidori.prompt`, `respond` and `stream` share. `Chidori.prompt` describes them."""

    model: str | None
    system: str | None
    max_tokens: int | None
    temperature: float | None
    cache: bool
    timeout: float | None
    options: Mapping[str, Any] | None
    key: str | None


def prompt_call(
    caller: Caller,
    messages: Messages,
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]],
    schema: Mapping[str, Any] | None,
    options: Options,
    *,
    stream: bool = False,
    mcp_tools: Sequence[Mapping[str, Any]] = (),
    answer_schema: Mapping[str, Any] | None = None,
) -> Draft:
    """Encode the call for one turn of a model."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    args = {
        "model": options.get("model"),
        "system": options.get("system"),
        "tools": [tool if isinstance(tool, Mapping) else Tool.of(tool).describe() for tool in tools] or None,
        "mcp_tools": mcp_tools or None,
        "schema": schema,
        "answer_schema": answer_schema,
        "max_tokens": options.get("max_tokens"),
        "temperature": options.get("temperature"),
        "cache": options.get("cache"),
        "stream": stream or None,
        "timeout_s": options.get("timeout"),
        "options": options.get("options"),
        "messages": [{"role": "user", "content": messages}] if isinstance(messages, str) else messages,
    }
    return caller.draft("prompt", args, options.get("key"))


async def respond(caller: Caller, call: Draft) -> Response:
    return response_of(await caller.send(call))


async def run_tool_loop(
    caller: Caller,
    text: str,
    images: Sequence[Path | str],
    functions: Sequence[Callable[..., Any] | str],
    max_turns: int,
    schema: Any,
    options: Options,
) -> Any:
    """Implement `chidori.prompt`. With each reply the daemon says what to do next, so that all SDKs act alike."""
    if not isinstance(text, str):
        raise InvalidCall("prompt takes a string; for a list of messages, use respond")
    expected = JsonSchema(schema) if isinstance(schema, Mapping) else schema
    tools = {tool.name: tool for tool in (Tool.of(f) for f in functions if not isinstance(f, str))}
    names = [name for name in functions if isinstance(name, str)]
    mcp_tools = await caller.call("list_tools", {"names": names}) if names else ()
    described, answer_schema = [tool.describe() for tool in tools.values()], _json_schema(schema)
    content = [*map(_image, images), {"type": "text", "text": text}] if images else text
    messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
    for turns_left in reversed(range(max_turns)):
        call = prompt_call(caller, messages, described, None, options, mcp_tools=mcp_tools, answer_schema=answer_schema)
        result = await caller.send(call)
        response, step = response_of(result), result.get("next", {"action": "answer"})
        if step["action"] == "fail":
            raise _reply_error(step["message"], response)
        if step["action"] == "answer":
            if response.tool_calls:
                raise ChidoriError("the daemon is older than this SDK; run `chidorictl daemon restart`")
            return response.text if schema is None else _parse(response, expected, step.get("key"))
        if not turns_left:  # A tool whose result the model would never see must not run.
            raise _reply_error(f"the model still wants tools after max_turns={max_turns}", response)
        messages.append(response.message)
        if step["action"] == "use_tools":
            # The tools run one after another, since they have effects and their order may matter.
            uses = zip(response.tool_calls, step["tools"], strict=True)
            messages.append({"role": "user", "content": [await _use_tool(caller, tools, *each) for each in uses]})
    raise InvalidCall("max_turns must be at least 1")


class Stream:
    """A model's reply as it arrives, from `chidori.stream`.

    Iterate over it with `async for` to get `Delta`s, and then read `response`. The request is sent when the iteration
    starts. Closing the stream before its end cancels the request.
    """

    def __init__(self, caller: Caller, call: Draft) -> None:
        self._call = StreamedCall(caller, call)

    @property
    def response(self) -> Response:
        """The whole reply. Raises `ChidoriError` until the iteration has ended."""
        if self._call.result is None:
            raise ChidoriError("the stream has not ended; iterate over it first")
        return response_of(self._call.result)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def __aiter__(self) -> AsyncGenerator[Delta, None]:
        try:
            while delta := await self.next():
                yield delta
        finally:
            await self.aclose()

    async def next(self) -> Delta | None:
        """Return the next delta, or None once the reply has ended."""
        delta = await self._call.next()
        return None if delta is None else Delta(delta.kind, delta.text)  # type: ignore[arg-type]

    async def aclose(self) -> None:
        """Cancel the request, unless it has ended."""
        await self._call.aclose()


def _json_schema(schema: Any) -> Mapping[str, Any] | None:
    """Return the JSON Schema for `schema`, which is one already, or is a type, or is None."""
    return schema if schema is None or isinstance(schema, Mapping) else annotations.adapter(schema).json_schema()


def _parse(response: Response, schema: Any, key: str | None) -> Any:
    """Parse the reply as `schema`. If there is a `key`, the reply is an object that has the answer under it."""
    try:
        value = orjson.loads(response.text)
        value = value[key] if key else value
        if schema is Any:
            return value
        if isinstance(schema, JsonSchema):
            return schema.check(value)
        return annotations.adapter(schema).validate_json(orjson.dumps(value))
    except (ValueError, LookupError, TypeError) as error:
        raise _reply_error(f"the reply does not fit the schema: {_problem(error)}", response) from None


async def _use_tool(caller: Caller, tools: Mapping[str, Tool], call: ToolCall, use: dict[str, str]) -> dict[str, Any]:
    """Run one tool for the model, and return its result block. An error goes to the model, which may recover."""
    result = {"type": "tool_result", "id": call.id, "is_error": True}
    if "mcp_tool" in use:
        run = partial(caller.call, "call_tool", {"name": use["mcp_tool"], "args": call.input})
    elif (tool := tools.get(use.get("tool", ""))) and isinstance(call.input, dict):
        try:
            run = partial(tool.call_for_model, caller, *tool.parse_arguments(call.input))
        except ValueError as error:
            return result | {"content": f"invalid arguments: {_problem(error)}"}
    else:  # A lax replay may name a tool that the agent no longer has.
        return result | {"content": use.get("error", f"there is no tool {call.name}")}
    try:
        value = await run()
    except RunStopped:
        raise
    except Exception as error:
        if isinstance(error, InvalidCall | InvalidValue) and not failures.cause_seq(error):
            raise  # This is a fault in the agent, not a recorded failure of the tool.
        kind = error.type.rpartition(":")[2] if isinstance(error, RecordedError) else type(error).__qualname__
        return result | {"content": f"{kind}: {error}"}
    content = value if isinstance(value, str) else values.encode(value, call.name).decode()
    return {"type": "tool_result", "id": call.id, "content": content}


def _problem(error: Exception) -> str:
    """Describe an error. pydantic's own message names its version, so an upgrade would change the next prompt."""
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors())


def _reply_error(message: str, response: Response) -> ReplyError:
    error = ReplyError(message)
    error.text = response.text
    return error


def _image(image: Path | str) -> dict[str, Any]:
    if isinstance(image, str) and image.startswith(("http://", "https://")):
        return {"type": "image", "url": image}
    media_type = mimetypes.guess_type(image)[0] or ""
    if not media_type.startswith("image/"):
        raise InvalidCall(f"{image} is not named like an image; use a .png, .jpg, .gif or .webp file, or a URL")
    return {"type": "image", "media_type": media_type, "data": Path(image).read_bytes()}
