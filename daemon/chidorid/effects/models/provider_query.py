"""`provider_query`: a request through the gateway that costs nothing, such as for a list of models."""

from typing import Any

import orjson

from chidori_journal.errors import Invalid
from chidorid.effects.base import Outcome, Task
from chidorid.effects.context import EffectContext, Progress
from chidorid.effects.models.prompt import model_subject
from chidorid.policy.rules import Subject
from chidorid.providers.messages import ProviderError, Reply
from chidorid.providers.passthrough.requests import Query, is_same_request, text_of
from chidorid.providers.registry import Providers


class ProviderQuery(Task[Query]):
    """Passes a free request on to the provider, and gives the status and the body of its answer."""

    function = "provider_query"
    shape = Query

    def __init__(self, providers: Providers) -> None:
        self._providers = providers

    def only_reads(self, args: Query) -> bool:
        return True

    def label(self, args: Query) -> str:
        return f"{args.method} {args.path} {args.model}".strip()

    def excerpt(self, result: Any) -> str:
        return f"{result['status']} {result['body']}"

    def same_args(self, recorded: bytes, issued: bytes, *, record_format: int) -> bool:
        return is_same_request(recorded, issued)

    def given(self, result: Any) -> Outcome:
        return _outcome(200, orjson.dumps(result).decode())

    def subject(self, args: Query, context: EffectContext) -> Subject | None:
        # A body shows the provider as much as a prompt does, so the same rules apply to it.
        return None if args.body is None else model_subject(self._model(args, context), args.body)

    def _model(self, args: Query, context: EffectContext) -> str:
        if not args.model and args.path.endswith("_tokens") and context.model:
            return context.model
        return self._providers.native_model(args.api, args.model or "*")

    async def perform(self, args: Query, progress: Progress) -> Outcome:
        context, reply = progress.context, Reply()
        try:
            model = self._providers.resolve(self._model(args, context), context.caller_variables)
            if str(model) == "echo":
                return self._answer_as_echo(args)
            forwarder = self._providers.forwarder(model, args.api)
            await forwarder.query(args.naming(model.name), reply, progress.delta)
        except Invalid as problem:
            return Outcome.failed("ProviderError", str(problem))
        except ProviderError as error:
            # Many servers lack these paths, and clients expect that. So an error status is an answer like any other.
            return _outcome(error.status, error.body) if error.status else Outcome.failed("ProviderError", str(error))
        return _outcome(200, reply.rest)

    def _answer_as_echo(self, args: Query) -> Outcome:
        if args.body is None or not args.path.endswith("_tokens"):
            raise Invalid(f"`echo` does not serve {args.path}; name a real model")
        text = text_of(args.body.get("messages") or args.body.get("input"))
        return self.given({"input_tokens": len(text.split())})


def _outcome(status: int, body: str) -> Outcome:
    return Outcome(orjson.dumps({"status": status, "body": body}), soft_failure=status >= 400)
