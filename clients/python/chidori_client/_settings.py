"""What a run may do, as people say it."""

import os
from pathlib import Path

from chidori_client.errors import InvalidCall
from chidori_proto.v1.common_pb2 import Terms

PROFILES = ("supervised", "trusted", "untrusted")

_POLICY_BYTES = 2**20 + 1  # enough for the daemon to see that it is too long


def default_policy() -> str:
    """Return the profile or the file that `CHIDORI_POLICY` names, if it is set."""
    policy = os.environ.get("CHIDORI_POLICY", "")
    if policy and policy not in PROFILES and not os.path.exists(policy):
        raise InvalidCall(f"CHIDORI_POLICY is {policy!r}; set it to {', '.join(PROFILES)} or the path of a policy file")
    return policy


def terms_of(policy: str | Path | None, *, budget: float | None = None, max_calls: int | None = None) -> Terms:
    """`policy` is a profile's name, or the path of a policy file."""
    terms = Terms(budget_usd=budget, max_calls=max_calls)
    if isinstance(policy, str) and policy in PROFILES:
        terms.profile = policy
    elif policy:
        try:
            with open(policy, "rb") as file:
                terms.policy.content = file.read(_POLICY_BYTES)
        except OSError as error:
            raise InvalidCall(f"cannot read the policy {policy}: {error.strerror}") from None
        terms.policy.name = Path(policy).name.encode(errors="replace").decode()
    return terms
