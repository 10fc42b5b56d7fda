"""The commands by task: the name of each, its module under `commands`, and its line in `chidorictl --help`.

With this table, a command starts without importing the others, and the overview and completion import none.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    summary: str


BY_TASK: dict[str, dict[str, Entry]] = {
    "Get started": {
        "init": Entry("setup.init", "Write a new project, with an agent and a test."),
        "doctor": Entry("admin.doctor", "Check the store, the providers and the sandbox."),
        "completion": Entry("setup.completion", "Print the completion script for bash, zsh or fish."),
    },
    "Start runs": {
        "run": Entry("running.starting", "Run an agent."),
        "exec": Entry("running.starting", "Run any command durably, on a copy of this folder."),
        "dev": Entry("running.dev", "Run an agent again on every save."),
        "wait": Entry("running.starting", "Follow a run until it ends or pauses."),
        "resume": Entry("running.starting", "Continue a run that has stopped."),
    },
    "Answer and steer runs": {
        "inbox": Entry("inspecting.inbox", "List what needs a person."),
        "answer": Entry("running.steering", "Answer a run's question."),
        "approve": Entry("running.steering", "Allow a call that waits for approval."),
        "deny": Entry("running.steering", "Refuse a call that waits for approval."),
        "resolve": Entry("running.steering", "Say what became of a call that a crash interrupted."),
        "signal": Entry("running.steering", "Send a run a signal."),
        "ask": Entry("running.steering", "Send a run a signal, and print its reply."),
        "pause": Entry("running.steering", "Hold a run before its next call."),
        "cancel": Entry("running.steering", "Stop a run for good."),
    },
    "See what runs did": {
        "ls": Entry("inspecting.reading", "List runs, newest first."),
        "show": Entry("inspecting.reading", "Show a run's status and cost, and what to do next."),
        "trace": Entry("inspecting.reading", "List a run's calls."),
        "logs": Entry("inspecting.reading", "Print a run's notes, and what it printed."),
        "stats": Entry("inspecting.reading", "Total the runs, calls, tokens and cost."),
        "history": Entry("inspecting.history", "Show the versions of a run's source."),
        "report": Entry("inspecting.page", "Write a run as one HTML page."),
        "ui": Entry("inspecting.console", "Open the web console."),
    },
    "Take a run's files": {
        "changes": Entry("inspecting.changes", "Print what a run changed, as a patch."),
        "apply": Entry("inspecting.changes", "Write a run's changes into your folder."),
        "files": Entry("inspecting.files", "List, print or copy out a run's files."),
    },
    "Test with recorded runs": {
        "export": Entry("inspecting.recordings", "Write a run as a fixture, to commit."),
        "import": Entry("inspecting.recordings", "Read a fixture into the store."),
        "replay": Entry("running.replaying", "Check that code still makes a run's calls."),
        "verify": Entry("running.replaying", "Replay, and also require unchanged source."),
        "drill": Entry("running.replaying", "Check that an agent survives a crash at any call."),
        "backtest": Entry("running.backtesting", "Try new code or another model on recorded runs."),
        "backtests": Entry("running.backtesting", "List the backtests, or show one."),
    },
    "Try alternatives": {
        "fork": Entry("running.forking", "Start a new run from any call of an old one."),
        "diff": Entry("running.forking", "Show where two runs first differ."),
        "branches": Entry("running.branching", "Compare a run's branches."),
        "branch-edit": Entry("running.branching", "Edit a branch's own copy of its source."),
        "branch-resume": Entry("running.branching", "Continue a paused branch."),
        "branch-rerun": Entry("running.branching", "Run a branch again from its start."),
    },
    "Run a service": {
        "deploy": Entry("running.deploying", "Store an agent, to be started by name."),
        "deployments": Entry("running.deploying", "List the deployed agents."),
        "undeploy": Entry("running.deploying", "Remove a deployed agent."),
        "upgrade": Entry("running.upgrading", "Move unfinished runs to new code."),
        "schedule": Entry("running.schedules", "Start runs at set times."),
        "queues": Entry("admin.queues", "Show how many runs wait in each queue."),
        "policy": Entry("admin.policy", "Check a policy file."),
        "token": Entry("admin.tokens", "Create, list and revoke tokens."),
    },
    "Look after the daemon and its store": {
        "daemon": Entry("admin.daemon", "Start, stop and inspect the daemon."),
        "backup": Entry("admin.store", "Copy the store to a file."),
        "restore": Entry("admin.store", "Replace the store with a backup or a mirror."),
        "migrate": Entry("admin.store", "Copy the store to PostgreSQL."),
        "fsck": Entry("admin.store", "Check the store for damage."),
        "delete": Entry("admin.deleting", "Delete runs, or all that is stored under a label."),
        "prune": Entry("admin.deleting", "Delete the runs that finished long ago."),
        "compact": Entry("admin.store", "Give back the disk space of deleted runs."),
        "leases": Entry("admin.leases", "List which process holds which run."),
    },
}

COMMANDS = {name: entry for entries in BY_TASK.values() for name, entry in entries.items()}


def overview() -> str:
    """Return the text of `chidorictl --help`."""
    width = max(map(len, COMMANDS))
    groups = (
        "\n".join([f"{task}:", *(f"  {name:{width}}  {entry.summary}" for name, entry in entries.items())])
        for task, entries in BY_TASK.items()
    )
    return "\n\n".join(
        [
            "Usage: chidorictl COMMAND [ARGS]...",
            "  Run durable agents, and see what they did.",
            *groups,
            "`chidorictl COMMAND --help` lists a command's flags, and `--version` prints the\nrelease. "
            "Exit codes: 0 success, 1 failure, 2 usage, 3 divergence, 4 paused.",
        ]
    )
