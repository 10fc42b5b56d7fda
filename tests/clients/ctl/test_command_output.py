"""What `chidorictl run` shows of the commands that a run executes."""

from support.terminal import Terminal


def test_output_is_printed_once_and_cannot_control_the_terminal(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent(r"""
        async def main():
            for number in range(10):
                await chidori.exec(["echo", str(number)])
            await chidori.exec(r"printf 'in '; sleep 0.2; printf 'pieces\n\n\033[2Jlast'")
            await chidori.exec("echo failing >&2; exit 1")
    """)
    printed = box.ctl("run", "agent.py").stderr.splitlines()
    assert printed[:-1] == [*map(str, range(10)), "in pieces", "", r"\x1b[2Jlast", "failing"]


def test_no_attempt_of_a_retried_command_is_printed_twice(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        from chidori_client import Retry

        async def main():
            command = "echo attempt $(od -An -N8 -tx8 /dev/urandom); sleep 0.2; exit 1"
            return (await chidori.exec(command, retry=Retry(attempts=3, backoff=0.05))).stdout
    """)
    result = box.ctl("run", "agent.py")
    attempts = [line for line in result.stderr.splitlines() if line.startswith("attempt")]
    assert len(attempts) == len(set(attempts))
    assert attempts[-1] in result.stdout


def test_output_appears_while_the_command_runs(box):
    box.agent("async def main(): await chidori.exec('echo $((6 * 7))nd line; sleep 600')")
    Terminal(box, "chidorictl", "run", "agent.py", "--id", "r").expect("42nd line")
    assert [record["state"] for record in box.lines("trace", "r")] == ["open"]
    box.ctl("cancel", "r")
