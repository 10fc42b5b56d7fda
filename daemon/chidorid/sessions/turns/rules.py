"""Gathering the ignore rules of a replay: those for every agent, those for known agents, and the project's."""

from functools import cache

from chidori_journal.model.facts import Launch
from chidorid.known_agents import known_agents
from chidorid.matching.ignore import Ignore, IgnoreRules, parse_rules
from chidorid.providers.passthrough.requests import UNMATCHED_HEADERS

# A model never sees these parts of a request.
_UNSEEN = (
    "body.metadata",
    "body.client_metadata",
    "body.user",
    "body.safety_identifier",
    "body.prompt_cache_key",
    "body.input[*].id",
    *(f"headers.{name}" for name in UNMATCHED_HEADERS),
)


def rules_for(launch: Launch | None) -> IgnoreRules:
    return IgnoreRules(parse_rules(launch.ignore_rules if launch else ""), _shipped())


@cache
def _shipped() -> list[Ignore]:
    unseen = (Ignore.model_validate({"path": path}) for path in _UNSEEN)
    return [*unseen, *(rule for agent in known_agents() for rule in agent.ignore)]
