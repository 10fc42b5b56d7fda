"""The settings of a run that come from environment variables and policy files."""

import os
from pathlib import Path

from chidori_client.errors import InvalidCall
from chidori_proto.v1.common_pb2 import Terms

PROFILES = ("supervised", "trusted", "untrusted")

_POLICY_BYTES = 2**20 + 1  # One byte over the daemon's limit, so that it can tell that a file is too long.


def provider_variables() -> list[str]:
    """Return the names, and never the values, of this process's provider keys and URLs.

    With them the daemon can explain that it was started without a key that the caller has.
    """
    suffixes = ("_API_KEY", "_BASE_URL", "OLLAMA_HOST")
    return sorted(name for name, value in os.environ.items() if value and name.endswith(suffixes))


def lax_by_default() -> bool:
    """Return whether `CHIDORI_REPLAY_LAX` lets a replay reuse a result although the call's arguments changed."""
    return os.environ.get("CHIDORI_REPLAY_LAX", "") not in ("", "0")


def default_policy() -> str:
    """Return the profile or the file that `CHIDORI_POLICY` names, if it is set."""
    policy = os.environ.get("CHIDORI_POLICY", "")
    if policy and policy not in PROFILES and not os.path.exists(policy):
        raise InvalidCall(f"CHIDORI_POLICY is {policy!r}; set it to {', '.join(PROFILES)} or the path of a policy file")
    return policy


def run_policy(policy: str | Path | None, *, budget: float | None = None, max_calls: int | None = None) -> Terms:
    """Build a run policy (`Terms` in the protocol). `policy` is a profile's name or the path of a policy file."""
    message = Terms(budget_usd=budget, max_calls=max_calls)
    if isinstance(policy, str) and policy in PROFILES:
        message.profile = policy
    elif policy:
        try:
            with open(policy, "rb") as file:
                message.policy.content = file.read(_POLICY_BYTES)
        except OSError as error:
            raise InvalidCall(f"cannot read the policy {policy}: {error.strerror}") from None
        message.policy.name = Path(policy).name.encode(errors="replace").decode()
    return message
