"""What a launched agent's process is given, and what ends with it."""

import pytest

from support.box import is_alive, until
from support.live_files import files_with


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_cancel_stops_the_process_and_what_it_started(box):
    box.allow("tool:deploy")
    box.agent("""
        import subprocess, sys

        @chidori.tool
        def deploy():
            subprocess.run([sys.executable, "-c", "import kit; kit.effect(kit.host_pid()); kit.gate('deploying')"])

        async def main(input):
            await deploy()
    """)
    box.start()
    box.reach("deploying")
    pids = [box.agent_pid(), int(box.effects()[0])]
    box.ctl("cancel", "r", "--force")
    until(lambda: not any(map(is_alive, pids)))
    assert box.json("wait", "r", code=1)["status"] == "cancelled"
    assert box.json("trace", "r")["may_have_happened"]
    assert box.json("resume", "r", code=1)["status"] == "cancelled"


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_an_agent_gets_named_variables_and_no_keys_and_no_value_is_stored(box, provider):
    box.env |= provider.env
    box.agent("""
        async def main(input):
            await chidori.input("Go?")
            names = {name: value[:20] for name, value in os.environ.items() if name != "SECRET"}
            return [os.environ["SECRET"] == "s3cr3t-" + "value", names, os.environ["PYTHONHASHSEED"]]
    """)
    box.ctl("daemon", "start")
    secret = {"SECRET": "s3cr3t-value", "OTHER": "x"}
    box.ctl("run", "agent.py", "--id", "r", "--env", "SECRET", code=4, env=secret)
    box.ctl("daemon", "restart")
    box.ctl("answer", "r", "yes")
    stopped = box.json("wait", "r", code=4)
    assert "SECRET" in stopped["reason"] and stopped["next"] == ["chidorictl resume r"]
    assert box.json("inbox")["kind"] == "resume"
    has_secret, names, hash_seed = box.json("resume", "r", env=secret)["output"]
    assert has_secret and hash_seed == "0"
    assert not {"OTHER", "CHIDORI_RUN_TOKEN"} & set(names)
    assert not any(box.env[key] == names[key] for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"))
    assert files_with("s3cr3t-value", box.home) == []


def test_a_spawned_process_starts_no_second_run(box):
    box.agent("""
        import multiprocessing
        def in_a_pool():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(abs, (-1,))
        async def main():
            return await chidori.step("pool", in_a_pool)
    """)
    assert box.finish(box.spawn("python", "agent.py")).stdout == "1\n"
    assert len(box.lines("ls")) == 1


CHILD = """
    async def main(input):
        await chidori.step("check", lambda: os.stat("fixed").st_size)
        return len(os.environ["COLOUR"])
"""


def test_a_retried_sub_agent_gets_its_parents_variables(box):
    box.agent(CHILD, "child.py")
    box.agent("async def main(input): return await chidori.call_agent('child.py')")
    box.ctl("daemon", "start")
    box.ctl("run", "agent.py", "--id", "r", "--env", "COLOUR", env={"COLOUR": "teal"}, code=1)
    box.write("fixed", "")
    assert box.json("resume", "r", "--retry-failed", env={"COLOUR": "teal"})["output"] == 4
