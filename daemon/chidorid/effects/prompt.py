"""`prompt`: one turn of a model, with retries."""

import asyncio
import random
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import orjson
from pydantic import ConfigDict

from chidori_journal.entries import Charge, Failure, Usage
from chidori_journal.errors import Invalid
from chidorid.effects.base import Ending, Progress, Task
from chidorid.policy.rules import Subject
from chidorid.providers.messages import Block, ProviderError, Reply, Request, ToolResult
from chidorid.providers.registry import Model, Providers, split_model
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 30
_MAX_RETRY_AFTER_S = 600

_ORDINARY_STOPS = frozenset({"end_turn", "tool_use", "stop_sequence"})
_STOP_WARNINGS = {
    "max_tokens": "the reply was cut off at max_tokens",
    "refusal": "the model refused to answer",
}


class _GivenReply(Shape):
    model_config = ConfigDict(extra="ignore")  # It may be a recorded reply, edited.

    content: list[Block]


class Prompt(Task[Request]):
    function = "prompt"
    shape = Request
    costs_money = True

    def __init__(self, providers: Providers) -> None:
        self._providers = providers

    def label(self, args: Request) -> str:
        last = args.messages[-1]
        return last.text or ("(tool results)" if any(isinstance(b, ToolResult) for b in last.blocks) else "")

    def excerpt(self, result: Any) -> str:
        said = (b["text"] if b["type"] == "text" else f"{b['name']}()" for b in result["content"] if _is_said(b))
        return " ".join(said)

    def subject(self, args: Request, run: "Run") -> Subject:
        return model_subject(args.model or run.state.model, dict(args))

    def given(self, result: Any) -> Ending:
        reply = _GivenReply.check(
            {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result, "result"
        )
        content = [block.model_dump(exclude_unset=True, by_alias=True) for block in reply.content]
        stop_reason = "tool_use" if any(block["type"] == "tool_call" for block in content) else "end_turn"
        return Ending.of({"model": "", "content": content, "stop_reason": stop_reason, "usage": Usage(), "cost_usd": 0})

    async def perform(self, args: Request, progress: Progress) -> Ending:
        try:
            model = self._providers.resolve(args.model or progress.run.state.model, progress.run.state.caller_variables)
        except Invalid as error:
            # Recorded, not refused: the key may be there next time, and replay must not depend on that.
            return Ending.failed("ProviderError", str(error))
        prices = self._providers.load_prices(model)
        for attempt in count(1):
            reply = Reply()
            progress.charge_on_cancel(partial(self._providers.charge, model, reply))
            try:
                await model.provider.attempt(model.name, args, reply, progress.delta)
            except ProviderError as error:
                charge = self._providers.charge(model, reply)
                delay_s = _delay_s(error, attempt) if attempt < model.provider.max_attempts else None
                if delay_s is None:
                    return Ending(failure=_failure(model, error, attempt), charge=charge)
                await progress.attempt_failed(str(error), charge)
                await asyncio.sleep(delay_s)
            else:
                break
        if prices:
            await asyncio.shield(prices)
        # A server that reports no usage was still asked, and at no known price.
        return _ending(model, reply, self._providers.charge(model, reply) or Charge(str(model), Usage(), None))


def model_subject(model: str, args: dict[str, Any]) -> Subject:
    provider, name = split_model(model)
    return Subject(f"prompt:{provider}:{name}" if provider else f"prompt:{name}", args, alias=f"prompt:{name}")


def _is_said(block: dict[str, Any]) -> bool:
    return block["type"] in ("text", "tool_call")


def _delay_s(error: ProviderError, attempt: int) -> float | None:
    if not error.retryable:
        return None
    if error.retry_after_s is not None and error.retry_after_s > 0:
        return error.retry_after_s if error.retry_after_s <= _MAX_RETRY_AFTER_S else None
    return min(_FIRST_BACKOFF_S * 2.0 ** (attempt - 1), _MAX_BACKOFF_S) * random.uniform(0.75, 1)


def _failure(model: Model, error: ProviderError, attempts: int) -> Failure:
    failure = Failure(f"{model}: {error}", "chidori.ProviderError", orjson.dumps({"status": error.status}).decode())
    if attempts > 1:
        return replace(failure, message=f"{failure.message} (after {attempts} attempts)")
    return failure


def _ending(model: Model, reply: Reply, charge: Charge) -> Ending:
    warning = ""
    if reply.stop_reason not in _ORDINARY_STOPS:
        warning = _STOP_WARNINGS.get(reply.stop_reason, f"the reply stopped early: {reply.stop_reason}")
    result = {
        "model": str(model),
        "content": reply.content,
        "stop_reason": reply.stop_reason,
        "usage": charge.usage,
        "cost_usd": charge.cost_usd,
    }
    return Ending.of(result, charge=charge, warning=warning)
