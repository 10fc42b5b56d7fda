"""What a back end's token may not ask for, in the operations that are otherwise open to it.

A back end steers code that an operator has deployed. It never chooses what code runs, in what surroundings, or under
how loose a policy.
"""

from chidori_journal.errors import Forbidden
from chidori_journal.model.state import RunState
from chidori_proto.v1 import common_pb2
from chidorid.operations.access import Principal
from chidorid.operations.arguments import RunOptions


def refuse(caller: Principal, what: str, *, is_asked: object) -> None:
    """Raise `Forbidden` if the caller is a back end and its request asks for `what`."""
    if is_asked and caller.is_backend:
        raise Forbidden(f"the token {caller.name} has the role backend, which may not {what}; use an operator's token")


def check_unchanged_run(caller: Principal, state: RunState, options: RunOptions, *, has_source: bool) -> None:
    """Hold a back end's resume or fork to the run as it is: the same code, variables and policy, in the same place."""
    refuse(caller, "give a run other code", is_asked=has_source)
    refuse(caller, "give a run variables", is_asked=options.env)
    refuse(caller, "change a run's policy or budget", is_asked=options.policy != common_pb2.Terms())
    refuse(
        caller,
        f"have the daemon launch the code of {state.id}, which was attached or imported",
        is_asked=not state.placement.is_managed and state.placement.launch,
    )
    refuse(caller, "release a run that a restore holds back", is_asked=state.waiting.is_restored)
