"""The policies that apply to a run: its own, its ancestors' restrictions and the operator's. The strictest wins."""

from collections.abc import Callable, Iterator
from glob import escape

from chidori_journal.model.facts import ChildRestriction, RunPolicy
from chidorid.policy import parsing
from chidorid.policy.rules import Condition, Policy, Rule, Subject, Verdict, host_matches, strictest
from chidorid.runs.actor_facts import is_detached
from chidorid.runs.run import Run
from chidorid.settings import Settings


class PoliciesInForce:
    """Decides what one run may do, by the policies that hold at the moment of each question."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings

    def decide(self, subject: Subject) -> Verdict:
        return strictest(self._all(), subject)

    def names_host(self, subject: Subject) -> bool:
        return any(policy.names_host(subject) for policy in self._all())

    def mentions_host(self, host: str) -> bool:
        """Whether a rule that may let requests through names this host, exactly or with a wildcard."""
        patterns = (pattern for policy in self._all() for url in policy.named_urls() for pattern in url.hosts)
        return any(host_matches(host, pattern) for pattern in patterns)

    def names_port(self, is_wanted_host: Callable[[str], bool], port: int) -> bool:
        """Whether a rule that may let requests through covers this port of one of the wanted hosts."""
        urls = (url for policy in self._all() for url in policy.named_urls())
        return any(any(map(is_wanted_host, url.hosts)) and (port in url.ports or not url.ports) for url in urls)

    def leaves_unrecorded(self, subject: Subject) -> bool:
        verdicts = [policy.decide(subject) for policy in self._all()]
        return all(each.decision == "allow" for each in verdicts) and not all(each.is_recorded for each in verdicts)

    def may_stop(self, target: str) -> bool:
        return any(policy.may_stop(target) for policy in self._all())

    def is_always_approved(self, target: str) -> bool:
        root = self._run.root
        return target in root.state.permissions.always_approved

    def _all(self) -> Iterator[Policy]:
        yield rules_of(nearest_policy(self._run))
        yield from map(_rules_of_restriction, self._run.state.permissions.restrictions)
        yield self._settings.ceiling


def nearest_policy(run: Run) -> RunPolicy:
    """Return the run's own policy if it has a profile, or else that of its nearest ancestor that has one."""
    while run.parent and not run.state.permissions.policy.profile:
        run = run.parent
    return run.state.permissions.policy


def allowed_connections(run: Run) -> tuple[str, ...]:
    """Return each HOST:PORT of `--connect` that applies to the run."""
    return nearest_policy(run).connect


def may_read_outcome(run: Run, other: Run) -> bool:
    """Whether `run` may learn the outcome of `other`. A call reaches no further than its holder's token."""
    if not run.state.permissions.must_isolate:
        return True
    return other.state.is_open_to_workers or other.root is run.root or is_detached(other)


def rules_of(policy: RunPolicy) -> Policy:
    rules = parsing.parse(policy.policy_name, policy.policy).rules if policy.policy else ()
    return Policy(policy.profile or "trusted", rules)


def _rules_of_restriction(restriction: ChildRestriction) -> Policy:
    def only(kind: str, what: str, allowed: Rule) -> tuple[Rule, Rule]:
        return allowed, Rule((f"{kind}:*",), Verdict("deny", f"its parent has narrowed it to {what}", "narrowing"))

    allow, rules = Verdict("allow", "", "narrowing"), list[Rule]()
    model, tools, folder = restriction.model, restriction.tools, restriction.folder
    if model is not None:
        rules += only("prompt", f"the model {model}", Rule((f"prompt:{escape(model)}",), allow))
    if tools is not None:
        rules += only("tool", f"the tools [{', '.join(tools)}]", Rule(tuple(f"tool:{name}" for name in tools), allow))
    if folder is not None:
        inside = Condition(("path",), "under", (folder,))
        rules += only("workspace", f"the folder {folder}", Rule(("workspace:*",), allow, (inside,)))
    return Policy("trusted", tuple(rules))
