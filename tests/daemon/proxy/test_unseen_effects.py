"""A script with `--connect` or `--no-isolate` can act unseen, so the daemon never starts it again by itself."""

import socket
import threading

import pytest

from support.box import kill, until

APPENDS = """
    from chidori_client.sync import chidori
    from kit import gate

    @chidori.tool
    def publish() -> None: ...

    with open("sent.log", "a") as log:
        print("sent", file=log)
    publish()
    gate("end")
"""


def lines(box):
    return (box.project / "sent.log").read_text().count("sent")


@pytest.mark.needs("bwrap")
def test_it_keeps_its_process_while_it_waits_and_a_verification_changes_no_file(box):
    box.write("agent.py", APPENDS.replace('gate("end")', ""))
    box.ctl("run", "agent.py", "--id", "r", "--no-isolate", code=4)
    box.ctl("approve", "r")
    box.ctl("wait", "r")
    assert lines(box) == 1
    box.ctl("verify", "agent.py", "r", "--no-isolate")
    assert lines(box) == 1


@pytest.mark.parametrize("victim", ["agent", pytest.param("daemon", marks=pytest.mark.slow)])
def test_after_a_crash_it_waits_for_resume(box, victim):
    box.write("agent.py", APPENDS)
    box.start("--no-isolate", "--trusted")
    box.reach("end")
    box.kill_agent() if victim == "agent" else kill(box.daemon.pid)
    until(lambda: box.json("show", "r")["status"] == "paused")
    box.open("end")
    assert "a second time" in box.ctl("show", "r").stdout and lines(box) == 1
    box.ctl("resume", "r")
    assert lines(box) == 2


@pytest.mark.needs("bwrap")
def test_connect_opens_one_port_for_any_protocol(box):
    def greet_and_echo():
        with server.accept()[0] as connection:
            connection.sendall(b"hello ")
            connection.sendall(connection.makefile("rb").read())

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        threading.Thread(target=greet_and_echo, daemon=True).start()
        script = f"""
            import socket
            from kit import effect, gate
            with socket.create_connection(("localhost", {port})) as connection:
                greeting = connection.recv(6)
                connection.sendall(b"again")
                connection.shutdown(socket.SHUT_WR)
                effect((greeting + connection.makefile("rb").read()).decode())
            gate("end")
        """
        box.write("agent.py", script)
        box.start("--connect", f"localhost:{port}")
        box.reach("end")
    box.kill_agent()
    until(lambda: box.json("show", "r")["status"] == "paused")
    assert box.effects() == ["hello again"] and not box.lines("trace", "r")
    assert "HOST:PORT" in box.error("run", "agent.py", "--connect", "https://db", code=1)
