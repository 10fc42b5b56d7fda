"""`chidori.exec` and `workspace.adopt` without `await`. The conformance suite covers the async API."""


def test_the_blocking_api_runs_commands_and_adopts_a_branch(box):
    box.configure("sandbox.workspace_mb = 1")
    box.agent("async def main(): await chidori.exec('echo fixed > a')", name="fix.py")
    box.write(
        "agent.py",
        """
        from pathlib import Path

        from chidori_client import LimitExceeded
        from chidori_client.sync import chidori, run

        def main():
            chidori.workspace.adopt(*chidori.branch([{"source": "fix.py"}]))
            try:
                chidori.exec("yes | head -c 2000000 > a")
            except LimitExceeded:
                return chidori.exec(["cat", Path("a"), "-"], stdin=b"read").stdout

        run(main)
        """,
    )
    assert box.json("run", "agent.py")["output"] == "fixed\nread"
