"""Tokens, roles and TCP."""

import grpc
import pytest
import trustme

from chidori_proto.v1 import admin_pb2, branch_pb2, history_pb2, host_call_pb2, runs_pb2

METHODS = [
    method
    for module in (admin_pb2, branch_pb2, history_pb2, host_call_pb2, runs_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
PATHS = [f"/{method.containing_service.full_name}/{method.name}" for method in METHODS]
REFUSED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def statuses(box, token):
    """What each RPC says to an empty request."""
    found = {}
    with box.channel(token) as channel:
        for path in PATHS:
            call = channel.stream_stream(path)(iter([b""]), timeout=30)
            found[path.removeprefix("/chidori.v1.")] = (
                call.exception().code() if is_failing(call) else grpc.StatusCode.OK
            )
    return found


def is_failing(call):
    try:
        list(call)
    except grpc.RpcError:
        return True
    return False


@pytest.mark.parametrize("token", ["", "chidori_unknown"])
def test_every_rpc_but_the_check_of_releases_refuses_a_missing_token(shared_box, token):
    served = [path for path, code in statuses(shared_box, token).items() if code != grpc.StatusCode.UNAUTHENTICATED]
    assert len(PATHS) > 35 and served == ["HostCall/Hello"]


def test_an_agents_token_opens_no_other_rpc(box):
    box.write(
        "agent.py",
        f"""
        import os, grpc
        from chidori_client import run

        TOKEN = [("authorization", "Bearer " + os.environ["CHIDORI_RUN_TOKEN"])]

        def main():
            codes = set()
            with grpc.insecure_channel(os.environ["CHIDORI_ADDR"]) as channel:
                for path in {[path for path in PATHS if "HostCall" not in path and "FanOut" not in path]}:
                    codes.add(channel.stream_stream(path)(iter([b"\\n\\x01r"]), metadata=TOKEN).code().name)
            return sorted(codes)

        run(main)
    """,
    )
    assert box.json("run", "agent.py", "--id", "r")["output"] == ["PERMISSION_DENIED"]


def test_each_role_has_its_own_methods_until_its_token_is_revoked(box):
    tokens = {
        role: box.json("token", "create", role, "--role", role)["token"] for role in ("reader", "approver", "worker")
    }
    box.ctl("daemon", "restart")
    allowed = {
        role: {name for name, code in statuses(box, token).items() if code not in REFUSED}
        for role, token in tokens.items()
    }
    assert (
        allowed["approver"] - allowed["reader"] >= {"Runs/Answer", "Runs/Approve"}
        and "History/Records" in allowed["reader"]
    )
    assert not {"Runs/Resume", "Runs/Fork", "Runs/Cancel", "Runs/Replay", "Admin/CreateToken"} & set().union(
        *allowed.values()
    )
    assert not {"Runs/Approve", "Runs/List"} & allowed["worker"]

    box.agent("async def main():\n    await chidori.input('Go?')")
    assert "only an operator" in box.error("run", "agent.py", env={"CHIDORI_TOKEN": tokens["worker"]})
    box.ctl("token", "revoke", "reader")
    assert "revoked" in box.error("ls", env={"CHIDORI_TOKEN": tokens["reader"]})
    assert [each["name"] for each in box.lines("token", "list")] == ["approver", "worker"]
    assert tokens["worker"].encode() not in (box.home / "store/data.mdb").read_bytes()


def test_tcp_is_off_by_default_and_needs_tls_beyond_loopback(box):
    assert box.json("daemon", "start")["tcp_address"] is None
    token = box.json("token", "create", "far", "--role", "worker")["token"]
    box.configure('tcp.listen = "0.0.0.0:0"')
    assert "needs TLS" in box.error("daemon", "restart")

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(box.project / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(box.home / "cert.pem")
    certificate.private_key_pem.write_to_path(box.home / "key.pem")
    box.configure('tcp = { listen = "127.0.0.1:0", cert = "cert.pem", key = "key.pem" }')
    far = {"CHIDORI_ADDR": box.json("daemon", "start")["tcp_address"], "CHIDORI_CA": "ca.pem"}
    assert far["CHIDORI_ADDR"].startswith("tls://") and "no token" in box.error("ls", env=far)
    box.agent("async def main():\n    return await chidori.prompt('over TLS', model='echo')")
    assert box.finish(box.spawn("python", "agent.py", env=far | {"CHIDORI_TOKEN": token})).stdout == "over TLS\n"
