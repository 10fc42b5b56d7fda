"""`prompt`: one turn of a model, with retries."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from itertools import count
from typing import Any

import orjson
from pydantic import ConfigDict

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import Charge, Failure, Reserve, Usage
from chidorid.effects.base import Outcome, PaidTask
from chidorid.effects.context import EffectContext, Progress
from chidorid.effects.models import format_1_prompts, tool_loop
from chidorid.effects.models.tool_loop import Turn
from chidorid.policy.rules import Subject
from chidorid.providers import stop_reasons
from chidorid.providers.messages import Block, Json, ProviderError, Reply, ToolResult
from chidorid.providers.passthrough.reported_errors import ReportedError
from chidorid.providers.passthrough.requests import NativeRequest, is_same_request
from chidorid.providers.pricing import token_bounds
from chidorid.providers.registry import Model, Providers, split_model
from chidorid.rate_limits.demands import Demand, ModelDemand
from chidorid.rate_limits.limiter import MAX_PAUSE_S
from chidorid.validation import Shape

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 30
_LARGE_INPUT_TOKENS = 10_000  # A smaller input costs about as much as a reply, whose cost nobody knows in advance.


class _GivenReply(Shape):
    model_config = ConfigDict(extra="ignore")  # It may be a recorded reply, edited.

    content: list[Block]


class Prompt(PaidTask[Turn | NativeRequest]):
    """Asks a model, for an SDK (`Turn`) or for the gateway (`NativeRequest`). Every attempt's cost is recorded."""

    function = "prompt"
    shape = Turn

    def __init__(self, providers: Providers) -> None:
        self._providers = providers

    def check(self, args: Any) -> Turn | NativeRequest:
        return (NativeRequest if isinstance(args, dict) and "path" in args else Turn).check(args, "args")

    def label(self, args: Turn | NativeRequest) -> str:
        if isinstance(args, NativeRequest):
            return args.label
        last = args.messages[-1]
        return last.text or ("(tool results)" if any(isinstance(b, ToolResult) for b in last.blocks) else "")

    def excerpt(self, result: Any) -> str:
        said = (b["text"] if b["type"] == "text" else f"{b['name']}()" for b in result["content"] if _is_said(b))
        return " ".join(said)

    def same_args(self, recorded: bytes, issued: bytes, *, record_format: int) -> bool:
        forms = self.format_1_forms(issued) if record_format == 1 else []
        return any(is_same_request(recorded, form) for form in (issued, *forms))

    def format_1_forms(self, args: bytes) -> list[bytes]:
        return format_1_prompts.forms_of(args)

    def for_agent(self, result: bytes, issued: bytes, read_recorded: Callable[[], bytes]) -> bytes:
        """Add `next` to a reply that was stored without one: one of format 1, or one that a person gave."""
        with suppress(Invalid, LookupError, TypeError):  # An imported record may be of any shape.
            if step := self._missing_step(orjson.loads(result), issued, read_recorded):
                # The rest stays as it is spelt, since a parser may round a number.
                return b'%b,"next":%b}' % (result.rstrip()[:-1], orjson.dumps(step))
        return result

    def _missing_step(self, reply: Json, issued: bytes, read_recorded: Callable[[], bytes]) -> Json | None:
        if "next" in reply or (issued and format_1_prompts.is_plain_answer(reply, issued)):
            return None
        turn = self.read(issued or read_recorded())
        if isinstance(turn, NativeRequest):
            return None
        if not reply["model"]:  # A person gave it.
            return tool_loop.next_step(turn, reply["content"], reply["stop_reason"])
        return format_1_prompts.next_step(turn, reply, read_recorded)

    def subject(self, args: Turn | NativeRequest, context: EffectContext) -> Subject:
        sent = args.body if isinstance(args, NativeRequest) else dict(args.for_provider())
        return model_subject(self._model(args, context), sent)

    def _model(self, args: Turn | NativeRequest, context: EffectContext) -> str:
        if isinstance(args, NativeRequest) and args.model is None and args.body.get("model"):
            return self._providers.native_model(args.api, str(args.body["model"]))
        return args.model or context.model

    def _attempt(
        self, args: Turn | NativeRequest, model: Model, progress: Progress
    ) -> Callable[[Reply], Awaitable[None]]:
        if isinstance(args, NativeRequest) and str(model) == "echo":
            args = Turn.check({"messages": [{"role": "user", "content": args.text}]}, "args")
        if isinstance(args, Turn):
            return partial(model.provider.attempt, model.name, args.for_provider(), on_delta=progress.delta)
        forwarder, body = self._providers.forwarder(model, args.api), orjson.dumps(args.body | {"model": model.name})
        # The gateway puts the body last, so the client's own bytes can be sent on.
        with suppress(ValueError):
            sent = progress.raw_args.partition(b',"body":')[2][:-1]
            body = sent if orjson.loads(sent) == args.body | {"model": model.name} else body
        return partial(forwarder.pass_on, args, body, on_delta=progress.delta)

    def given(self, result: Any) -> Outcome:
        reply = _GivenReply.check(
            {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result, "result"
        )
        content = [block.model_dump(exclude_unset=True, by_alias=True) for block in reply.content]
        stop_reason = "tool_use" if any(block["type"] == "tool_call" for block in content) else "end_turn"
        return Outcome.of(
            {"model": "", "content": content, "stop_reason": stop_reason, "usage": Usage(), "cost_usd": 0}
        )

    def only_reads(self, args: Turn | NativeRequest) -> bool:
        return True

    def demand(self, args: Turn | NativeRequest, context: EffectContext) -> Demand | None:
        try:
            model = self._providers.resolve(self._model(args, context), context.caller_variables)
        except Invalid:
            return None  # `perform` will record this.
        return None if str(model) == "echo" else _demand(args, model)

    def load_prices(self) -> "asyncio.Future[None]":
        return self._providers.load_prices()

    def cost(self, model: str, usage: Usage) -> float | None:
        return self._providers.cost(model, usage)

    def reserve(self, args: Turn | NativeRequest, context: EffectContext) -> Charge | None:
        try:
            model = self._providers.resolve(self._model(args, context), context.caller_variables)
        except Invalid:
            return None  # `perform` will record this.
        return Charge(str(model), Usage(), None, self._reserve(args, model, Reply()))

    def input_cost(self, args: Turn | NativeRequest, context: EffectContext) -> float:
        try:
            model = self._providers.resolve(self._model(args, context), context.caller_variables)
        except Invalid:
            return 0.0  # `perform` will record this.
        body = args.body if isinstance(args, NativeRequest) else model.provider.body(model.name, args.for_provider())
        tokens = token_bounds.estimate_input(body)
        if tokens <= _LARGE_INPUT_TOKENS:
            return 0.0
        return self.cost(str(model), Usage(input_tokens=tokens)) or 0.0

    def _reserve(self, args: Turn | NativeRequest, model: Model, reply: Reply) -> Reserve:
        if isinstance(args, NativeRequest):
            return self._providers.reserve(model, args.body, reply, is_embedding=args.path == "/v1/embeddings")
        body = model.provider.body(model.name, args.for_provider())
        return self._providers.reserve(model, body, reply, is_embedding=False)

    def _charge(self, args: Turn | NativeRequest, model: Model, reply: Reply) -> Charge | None:
        """Return the charge of an attempt that has ended, well or not. None if it was free."""
        charge = self._providers.charge(model, reply)
        if not reply.may_be_billed:
            return charge
        if charge is None or charge.usage == Usage():  # Some servers report zeros when they have not counted.
            return Charge(str(model), Usage(), None, self._reserve(args, model, reply))
        return charge if reply.is_complete else replace(charge, reserve=self._reserve(args, model, reply))

    async def perform(self, args: Turn | NativeRequest, progress: Progress) -> Outcome:
        try:
            model = self._providers.resolve(self._model(args, progress.context), progress.context.caller_variables)
            ask = self._attempt(args, model, progress)
        except Invalid as problem:
            # This is recorded, since the key may be there next time, and replay must not depend on that.
            return Outcome.failed("ProviderError", str(problem))
        prices = None if str(model) == "echo" else self.load_prices()
        for attempt in count(1):
            reply, error = Reply(), None
            progress.charge_on_cancel(partial(self._charge, args, model, reply))
            try:
                await ask(reply)
                reply.is_complete = True
            except ProviderError as caught:
                error = caught
            pause_s = _pause_s(error)
            progress.request_ended(used_tokens=_used_tokens(reply), pause_s=pause_s)
            if prices and reply.may_be_billed:
                await asyncio.shield(prices)
            charge = self._charge(args, model, reply)
            if error is None:
                break
            delay_s = _delay_s(error, attempt) if attempt < model.provider.max_attempts else None
            if delay_s is None or reply.has_streamed:  # A provider's own format has no way to take bytes back.
                return Outcome(failure=_failure(model, error, attempt, args, reply), charge=charge)
            await progress.attempt_failed(str(error), charge)
            if not pause_s:  # A pause is waited out in line with every other request, where `show` can name it.
                await asyncio.sleep(delay_s)
            await progress.wait_for_turn(_demand(args, model))
        assert charge
        return _outcome(model, reply, charge, args)


def model_subject(model: str, args: dict[str, Any]) -> Subject:
    provider, name = split_model(model)
    return Subject(f"prompt:{provider}:{name}" if provider else f"prompt:{name}", args, alias=f"prompt:{name}")


def _is_said(block: dict[str, Any]) -> bool:
    return block["type"] in ("text", "tool_call")


def _demand(args: Turn | NativeRequest, model: Model) -> ModelDemand:
    def estimate_tokens() -> int:
        if isinstance(args, NativeRequest):
            return token_bounds.estimate(args.body, is_embedding=args.path == "/v1/embeddings")
        return token_bounds.estimate(model.provider.body(model.name, args.for_provider()))

    return ModelDemand(model.provider_name, model.name, estimate_tokens)


def _used_tokens(reply: Reply) -> int | None:
    """Return how many tokens an attempt has used, or None if the provider has not said."""
    if not reply.may_be_billed:
        return 0
    if not reply.is_complete or reply.usage is None:
        return None
    return sum(astuple(reply.usage)) or None  # Some servers report zeros when they have not counted.


def _pause_s(error: ProviderError | None) -> float:
    """Return how long the provider wants every request to wait. If that is very long, requests fail instead."""
    if error is None or error.status != 429 or not error.retryable or error.retry_after_s is None:
        return 0
    return error.retry_after_s if 0 < error.retry_after_s <= MAX_PAUSE_S else 0


def _delay_s(error: ProviderError, attempt: int) -> float | None:
    if not error.retryable:
        return None
    if error.retry_after_s is not None and error.retry_after_s > 0:
        return error.retry_after_s if error.retry_after_s <= MAX_PAUSE_S else None
    return min(_FIRST_BACKOFF_S * 2.0 ** (attempt - 1), _MAX_BACKOFF_S) * random.uniform(0.75, 1)


def _failure(model: Model, error: ProviderError, attempts: int, args: Turn | NativeRequest, reply: Reply) -> Failure:
    passed_on = {"body": error.body} if isinstance(args, NativeRequest) and not error.retryable else {}
    if isinstance(error, ReportedError):
        passed_on = {"media_type": reply.media_type, "body": reply.rest}
    failure = Failure(
        f"{model}: {error}", "chidori.ProviderError", orjson.dumps({"status": error.status, **passed_on}).decode()
    )
    if attempts > 1:
        return replace(failure, message=f"{failure.message} (after {attempts} attempts)")
    return failure


def _outcome(model: Model, reply: Reply, charge: Charge, args: Turn | NativeRequest) -> Outcome:
    has_schema = isinstance(args, Turn) and args.given_schema is not None
    failure = stop_reasons.failure_of(reply, str(model), has_schema=has_schema)
    # A client of the gateway gets an unusable reply as it came, and judges it itself. A retry must still ask again.
    step, soft_failure = None, failure is not None
    if isinstance(args, Turn):
        if failure:
            return Outcome(failure=failure, charge=charge)
        step = tool_loop.next_step(args, reply.content, reply.stop_reason)
        soft_failure = tool_loop.is_unreadable_answer(args, reply.content, step)
    result = {
        "model": str(model),
        "content": reply.content,
        "stop_reason": reply.stop_reason,
        "usage": charge.usage,
        "cost_usd": charge.cost_usd,
        **({"next": step} if step else {}),
        **({"media_type": reply.media_type, "body": reply.rest} if reply.rest else {}),
    }
    outcome = Outcome.of(result, charge=charge, warning=stop_reasons.warning_of(reply.stop_reason))
    return replace(outcome, soft_failure=soft_failure)
