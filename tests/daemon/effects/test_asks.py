"""An ask reaches its run once and gets one reply, whichever process dies meanwhile."""

import json

from support.box import kill


def test_an_ask_is_answered_once_through_kills_of_the_asker_the_agent_and_the_daemon(box):
    box.agent("""
        from chidori_client.sync import chidori

        def main():
            total = 0
            while (message := chidori.wait_signal(["add", "stop"])).name == "add":
                total += message.payload
                chidori.step("think", gate, "thinking")
                message.reply({"total": total})
            return total
    """)
    box.start()
    first = box.spawn("chidorictl", "ask", "r", "add", 5, "--key", "k")
    box.reach("thinking")
    kill(first.pid)
    box.kill_agent()
    box.reach("thinking")
    assert "--key k" in box.error("ask", "r", "add", 5, "--key", "k", "--timeout", 0.01)
    second = box.spawn("chidorictl", "ask", "r", "add", 2, "--json")
    kill(box.daemon.pid)
    box.open("thinking")
    assert json.loads(box.finish(second).stdout)["reply"] == {"total": 7}
    assert "did not reply to stop" in box.error("ask", "r", "stop")
    assert box.json("wait", "r")["output"] == 7
    assert json.loads(box.ctl("ask", "r", "add", 5, "--key", "k").stdout) == {"total": 5}
    assert "takes no more signals" in box.error("ask", "r", "add", 1)
