"""Every role against every RPC, every HTTP route and every kind of run. A new one needs a row here."""

import re
from importlib import import_module
from pkgutil import iter_modules

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from chidori_proto import v1
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorid.api.http.catalog import ROUTES
from support import api
from support.api import new_token
from support.box import until

OPERATORS = {"operator"}
BACKENDS = OPERATORS | {"backend"}
APPROVERS = BACKENDS | {"approver"}
READERS = APPROVERS | {"reader"}
WORKERS = OPERATORS | {"worker"}
BROWSERS = {"browser"}
# These take a run's token in their messages, whatever token the caller has.
LEASE_HOLDERS = set()

WHO_MAY = {
    "Runs/Start": WORKERS | BACKENDS,
    "Runs/Acquire": WORKERS,
    "Runs/Serve": WORKERS,
    "Runs/Upload": WORKERS | BACKENDS,
    "Runs/Get": READERS | WORKERS,
    "Runs/CompleteId": READERS,
    "Runs/List": READERS,
    "Runs/ReadOutput": READERS,
    "Runs/Stats": READERS,
    "Runs/Export": READERS,
    "Runs/CheckPolicy": READERS,
    "Runs/Answer": APPROVERS,
    "Runs/Approve": APPROVERS,
    "Runs/Resolve": APPROVERS,
    "Runs/Signal": APPROVERS,
    "Runs/Ask": APPROVERS,
    "Runs/Resume": BACKENDS,
    "Runs/Cancel": BACKENDS,
    "Runs/Pause": BACKENDS,
    "Runs/Delete": BACKENDS,
    "Runs/Fork": BACKENDS,
    "Runs/Replay": OPERATORS,
    "Runs/Import": OPERATORS,
    "Backtests/StartBacktest": OPERATORS,
    "Backtests/GetBacktest": READERS,
    "Backtests/ListBacktests": READERS,
    "Backtests/ResumeBacktest": OPERATORS,
    "Backtests/CancelBacktest": OPERATORS,
    "Drills/Drill": OPERATORS,
    "Deploys/Upgrade": OPERATORS,
    "Deploys/Deploy": OPERATORS,
    "Deploys/ListDeployments": READERS,
    "Deploys/RemoveDeployment": OPERATORS,
    "History/Watch": READERS | WORKERS,
    "History/Records": READERS,
    "History/Compare": READERS,
    "History/Commits": READERS,
    "History/Show": READERS,
    "History/Diff": READERS,
    "History/Blame": READERS,
    "History/Files": READERS,
    "History/ReadFile": READERS,
    "History/Changes": READERS,
    "History/ReadContents": READERS,
    "Branch/ListBranches": READERS,
    "Branch/GetSource": READERS,
    "Branch/PutSource": OPERATORS,
    "Branch/ResumeBranch": OPERATORS,
    "Branch/Rerun": OPERATORS,
    "Branch/FanOut": LEASE_HOLDERS,
    "Schedules/ListSchedules": READERS,
    "Schedules/AddSchedule": OPERATORS,
    "Schedules/PauseSchedule": OPERATORS,
    "Schedules/RunSchedule": OPERATORS,
    "Schedules/RemoveSchedule": OPERATORS,
    "Admin/Status": READERS,
    "Admin/CreateSignInLink": READERS,
    "Admin/ListLeases": READERS,
    "Admin/ListQueues": READERS,
    "Admin/Sandbox": OPERATORS,
    "Admin/Reload": OPERATORS,
    "Admin/RevokeLease": OPERATORS,
    "Admin/Backup": OPERATORS,
    "Admin/Check": OPERATORS,
    "Admin/Prune": OPERATORS,
    "Admin/Compact": OPERATORS,
    "Admin/CheckDatabase": OPERATORS,
    "Admin/SendTrace": OPERATORS,
    "Admin/CreateToken": OPERATORS,
    "Admin/ListTokens": OPERATORS,
    "Admin/RevokeToken": OPERATORS,
    "Tunnels/Tunnel": WORKERS,
    "HostCall/Hello": READERS | WORKERS | BROWSERS | {"nobody", "a run"},
    "HostCall/Session": LEASE_HOLDERS,
    "HostCall/Open": LEASE_HOLDERS,
    "HostCall/Call": LEASE_HOLDERS,
    "HostCall/Complete": LEASE_HOLDERS,
    "HostCall/Heartbeat": LEASE_HOLDERS,
    "HostCall/Finish": LEASE_HOLDERS,
}

# The operator comes last, since its requests take effect.
ROLES = ["nobody", "a run", "browser", "reader", "approver", "worker", "backend", "operator"]

ANYONE = READERS | WORKERS | BROWSERS | {"nobody", "a run"}

WHO_MAY_OVER_HTTP = {
    "GET /v1/runs": READERS,
    "GET /v1/runs/{run_id}": READERS | WORKERS,
    "GET /v1/runs/{run_id}/events": READERS | WORKERS | BROWSERS,
    "POST /v1/runs/{run_id}/tokens": BACKENDS,
    "GET /v1/inbox": READERS,
    "GET /v1/runs/{run_id}/overview": READERS,
    "GET /v1/runs/{run_id}/calls": READERS,
    "GET /v1/runs/{run_id}/calls/{seq}": READERS,
    "GET /v1/runs/{run_id}/conversations": READERS,
    "GET /v1/runs/{run_id}/conversations/{seq}": READERS,
    "GET /v1/runs/{run_id}/search": READERS,
    "GET /v1/runs/{run_id}/changes": READERS,
    "GET /v1/runs/{run_id}/children": READERS,
    "GET /v1/runs/{run_id}/crashes": READERS,
    "GET /v1/runs/{run_id}/source": READERS,
    "GET /v1/runs/{run_id}/source/{commit}": READERS,
    "GET /v1/runs/{run_id}/output": READERS,
    "GET /v1/runs/{run_id}/compare/{other_id}": READERS,
    "GET /v1/runs/{run_id}/compare/{other_id}/files": READERS,
    "POST /v1/runs": WORKERS | BACKENDS,
    "POST /v1/runs/{run_id}/fork": BACKENDS,
    "DELETE /v1/runs/{run_id}": BACKENDS,
    "POST /v1/runs/{run_id}/signals/{name}": APPROVERS | BROWSERS,
    "POST /v1/runs/{run_id}/answer": APPROVERS,
    "POST /v1/runs/{run_id}/approve": APPROVERS,
    "POST /v1/runs/{run_id}/deny": APPROVERS,
    "POST /v1/runs/{run_id}/resolve": APPROVERS,
    "POST /v1/runs/{run_id}/cancel": BACKENDS,
    "POST /v1/runs/{run_id}/pause": BACKENDS,
    "POST /v1/runs/{run_id}/resume": BACKENDS,
    "GET /v1/run-counts": READERS,
    "GET /v1/agents": READERS,
    "GET /v1/status": READERS,
    "GET /metrics": READERS,
    "GET /v1/queues": READERS,
    "GET /v1/workers": READERS,
    "GET /v1/spending": READERS,
    "GET /v1/backtests": READERS,
    "GET /v1/backtests/{backtest_id}": READERS,
    "GET /v1/schedules": READERS,
    "POST /v1/schedules/{name}/pause": OPERATORS,
    "POST /v1/schedules/{name}/resume": OPERATORS,
    "POST /v1/schedules/{name}/run": OPERATORS,
    "POST /v1/session": READERS,
    "GET /v1/session": READERS,
    "DELETE /v1/session": READERS,
    "GET /healthz": ANYONE,
    "GET /openapi.json": ANYONE,
}

# The id of a run of each kind, and whether a worker may reach it. The other roles reach every run.
KINDS = {
    "attached": True,
    "queued": True,
    "launched": False,
    "script": False,  # `python agent.py` with the operator's token, which the daemon can launch again
    "launched-op1-agent": False,
    "launched-op2-branch-0": False,
    "detached": False,
    "fork": False,
    "imported": False,
}

METHODS = {
    f"{service.name}/{method.name}": method
    for module in iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
    for service in import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


@pytest.fixture(scope="module")
def machine(new_box, tmp_path_factory):
    """A daemon with a finished run of each kind, and a token for each role."""
    box = new_box(tmp_path_factory.mktemp("roles"))
    try:
        box.agent("def main():\n    return 1", "child.py")
        box.agent("""
            async def main():
                await chidori.call_agent("child.py", {})
                await chidori.branch([{"label": "one", "source": "child.py"}])
                await chidori.actors.spawn("child.py", {}, name="detached", detached=True)
        """)
        box.ctl("run", "agent.py", "--id", "launched")
        box.ctl("wait", "detached")
        box.finish(box.spawn("python", "child.py", "--id", "script"))
        box.ctl("fork", "script", "--id", "fork")
        box.ctl("export", "script", "--fixture", "runs")
        box.ctl("import", "runs/script", "--id", "imported")
        with box.channel() as channel:
            runs = RunsStub(channel)
            runs.Start(runs_pb2.StartRequest(id="attached", agent="a", input=b"{}", attach=runs_pb2.Owner()))
            runs.Start(runs_pb2.StartRequest(id="queued", agent="a", input=b"{}", queue=True))
            for run_id in ("attached", "queued"):
                runs.Cancel(runs_pb2.CancelRequest(run_id=run_id))
            for run_id in KINDS:
                runs.Get(runs_pb2.GetRequest(run_id=run_id))
        api.http_url(box)
        box.tokens = {role: new_token(box, role, role) for role in ("backend", "approver", "reader", "worker")}
        box.tokens |= {"operator": box.token, "nobody": "", "a run": "launched:0123"}
        box.tokens["browser"] = api.browser_token(box, "launched", signals=["1"])
        yield box
    finally:
        box.close()


def is_refused(channel, name, run_id):
    request = GetMessageClass(METHODS[name].input_type)()
    if name == "Runs/Start":
        request = runs_pb2.StartRequest(id=run_id, agent="a", input=b"{}", queue=True)
    elif run_id:
        request.run_id = run_id
    try:
        list(channel.stream_stream(f"/chidori.v1.{name}")(iter([request.SerializeToString()]), timeout=30))
    except grpc.RpcError as error:
        return error.code() in REFUSALS
    return False


def test_every_rpc_has_a_row():
    assert WHO_MAY.keys() == METHODS.keys()


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reaches_its_own_rpcs_and_runs_and_no_others(machine, role):
    wrong = []
    with machine.channel(machine.tokens[role]) as channel:
        for name, roles in WHO_MAY.items():
            names_a_run = name == "Runs/Start" or "run_id" in METHODS[name].input_type.fields_by_name
            for run_id in KINDS if names_a_run else [""]:
                may = role in roles and (role != "worker" or KINDS.get(run_id, True))
                # A role would change what the other cases look at, so it names no run in the RPCs that change one.
                changes_the_run = role in roles and roles <= BACKENDS
                if is_refused(channel, name, "" if changes_the_run else run_id) == may:
                    wrong.append(f"{name} {run_id}: {'refused' if may else 'allowed'}")
    assert not wrong


def test_every_route_has_a_row():
    assert WHO_MAY_OVER_HTTP.keys() == {f"{route.method} {route.path}" for route in ROUTES}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reaches_its_own_routes_and_runs_and_no_others(machine, role):
    wrong, token = [], machine.tokens[role]
    with api.client(machine, token) as client:
        for name, roles in WHO_MAY_OVER_HTTP.items():
            method, path = name.split()
            # The other requests name no run, so that they change none. A browser's run is finished.
            is_harmless = role in roles and (method == "GET" or role == "browser")
            unharmed = "launched" if role == "browser" else "missing"
            for run_id in KINDS if is_harmless and "{run_id}" in path else [unharmed]:
                may = role in roles and (role != "worker" or KINDS.get(run_id, True))
                if role == "browser":
                    may &= run_id == "launched"
                    token = api.browser_token(machine, "launched", signals=["1"])  # One has too small an allowance.
                    client.headers["Authorization"] = f"Bearer {token}"
                url = re.sub(r"{\w+}", "1", path.replace("{run_id}", run_id))
                with client.stream(method, url, json={"token": token} if name == "POST /v1/session" else None) as sent:
                    if (sent.status_code in (401, 403, 429)) == may:
                        wrong.append(f"{name} {run_id}: {sent.status_code}")
    assert not wrong


SOURCE = {"entry": "a.py", "files": {"a.py": b"print(1)"}}
LAUNCH = {"source_root": "/"}
QUEUED = {"agent": "a", "input": b"{}", "queue": True}
POLICY_FILE = {"policy": {"name": "p.toml", "content": b'profile = "trusted"'}}

# The ways in which an RPC that is open to a back end could give it an operator's or a worker's powers.
SIDEWAYS = {
    "launch": ("Start", {"source": SOURCE, "launch": LAUNCH}),
    "attach": ("Start", {"agent": "a", "attach": {}}),
    "take over": ("Start", {"id": "queued", "agent": "a", "input": b"{}", "attach": {}}),
    "start with rules": ("Start", QUEUED | {"terms": POLICY_FILE}),
    "start with a connection": ("Start", QUEUED | {"terms": {"connect": ["localhost:5432"]}}),
    "start with variables": ("Start", QUEUED | {"id": "launched", "env": {"PATH": "/tmp"}}),
    "fork an attached program": ("Fork", {"run_id": "script"}),
    "resume an attached program": ("Resume", {"run_id": "script"}),
    "resume laxly": ("Resume", {"run_id": "launched", "lax": True}),
    "resume with ignore rules": ("Resume", {"run_id": "launched", "ignore_rules": "[]"}),
} | {
    f"{rpc} {run_id} with {name}": (rpc, {"run_id": run_id} | change)
    for rpc in ("Fork", "Resume")
    for run_id in ("launched", "queued")
    for name, change in {
        "other code": {"source": SOURCE} | ({"launch": LAUNCH} if rpc == "Fork" else {}),
        "variables": {"env": {"PATH": "/tmp"}},
        "another profile": {"terms": {"profile": "trusted"}},
        "rules": {"terms": POLICY_FILE},
        "no sandbox": {"terms": {"isolate": False}},
        "a larger budget": {"terms": {"budget_usd": 1000}},
    }.items()
}


def test_a_back_end_cannot_choose_code_surroundings_or_policy(machine):
    allowed = []
    with machine.channel(machine.tokens["backend"]) as channel:
        for name, (rpc, fields) in SIDEWAYS.items():
            try:
                getattr(RunsStub(channel), rpc)(getattr(runs_pb2, f"{rpc}Request")(**fields))
                allowed.append(name)
            except grpc.RpcError as error:
                assert error.code() is grpc.StatusCode.PERMISSION_DENIED, f"{name}: {error.details()}"
    assert not allowed


def test_a_back_ends_run_gets_no_folder_of_the_host(machine):
    request = runs_pb2.StartRequest(id="hosted", host_folder={"path": str(machine.project)}, **QUEUED)
    with machine.channel(machine.tokens["backend"]) as channel:
        RunsStub(channel).Start(request)
        changes = HistoryStub(channel).Changes(history_pb2.ChangesRequest(run_id="hosted"))
        assert [each.host_path for each in changes] == [""]


def test_a_worker_cannot_send_a_signal_by_way_of_a_start(machine):
    request = runs_pb2.StartRequest(id="queued", signal={"name": "paid"}, **QUEUED)
    with machine.channel(machine.tokens["worker"]) as channel, pytest.raises(grpc.RpcError, match="may not send"):
        RunsStub(channel).Start(request)


def test_a_worker_cannot_replace_the_variables_of_a_launched_run(machine):
    machine.agent("async def main():\n    await chidori.input('Go?')\n    effect(os.environ['REGION'])", "env.py")
    machine.ctl("run", "env.py", "--id", "env", "--env", "REGION", env={"REGION": "eu"}, code=4)
    request = runs_pb2.StartRequest(id="env", agent="env.py", input=b"{}", queue=True, env={"REGION": "us"})
    with machine.channel(machine.tokens["worker"]) as channel, pytest.raises(grpc.RpcError, match="role worker"):
        RunsStub(channel).Start(request)
    until(lambda: not machine.json("show", "env")["pid"])  # Its next process gets the values that the daemon has then.
    machine.ctl("answer", "env", "yes")
    assert until(machine.effects) == ["eu"]


def test_the_children_of_a_run_that_a_worker_has_taken_over_are_isolated(machine):
    with machine.channel() as channel:
        RunsStub(channel).Start(runs_pb2.StartRequest(id="taken", agent="main", input=b"{}", queue=True))
    machine.write(
        "take.py",
        """
        import asyncio
        from chidori_client import Client, chidori

        async def main():
            return await chidori.call_agent("child.py", {})

        asyncio.run(Client().run(main, id="taken"))
    """,
    )
    machine.finish(machine.spawn("python", "take.py", env={"CHIDORI_TOKEN": machine.tokens["worker"]}))
    assert machine.json("show", "taken-op1-agent")["isolation"]


def test_a_watch_ends_when_its_token_is_revoked(machine):
    with machine.channel() as operator, machine.channel(new_token(machine, "leaver", "reader")) as reader:
        RunsStub(operator).Start(runs_pb2.StartRequest(id="watched", agent="a", input=b"{}", queue=True))
        news = HistoryStub(reader).Watch(history_pb2.WatchRequest(run_id="watched"), timeout=30)
        next(news)
        machine.ctl("token", "revoke", "leaver")
        RunsStub(operator).Cancel(runs_pb2.CancelRequest(run_id="watched"))
        with pytest.raises(grpc.RpcError, match="revoked"):
            next(news)
