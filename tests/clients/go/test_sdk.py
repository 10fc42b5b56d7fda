"""What is particular to Go: the runner, source capture and the SDK's idioms. The rest is in conformance/."""

import json
import re
import shutil
import subprocess

import pytest

from chidori_common.capture import capture, root_of
from support import toolchains
from support.box import kill, until
from support.provider import calls_tool, says

SDK = toolchains.ROOT / "clients" / "go"
HELLO = 'package main\nimport "fmt"\nfunc main() { fmt.Print("hello") }\n'

needs_go = pytest.mark.needs("go")


def go(box, *args, folder=None):
    done = subprocess.run(["go", *args], cwd=folder or box.project, env=box.env, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def bare(box):
    box.env |= toolchains.environment("go") | {"CGO_ENABLED": "0"}
    return box


@pytest.fixture(scope="module")
def module(new_box, tmp_path_factory, _provider):
    """A user's module, set up with the command that the daemon advises."""
    box = new_box(tmp_path_factory.mktemp("go"))
    box.env |= toolchains.environment("go") | _provider.env | {"CGO_ENABLED": "0"}
    shutil.copy(SDK / "testdata" / "agent.go", box.project)
    advice = box.error("run", "agent.go").partition("run: ")[2]
    subprocess.run(advice, shell=True, cwd=box.project, env=box.env, check=True)
    yield box
    box.close()


def run(box, do, *args, code=0):
    return box.json("run", "agent.go", "--id", do, "-i", f"do={do}", *args, code=code)


def test_capture_follows_packages_replacements_and_embeds(box):
    taken = {
        "go.mod": "module a.test/m // mine\nreplace (\n\ta.test/lib v1.0.0 => ./lib\n\ta.test/far => ../far\n)\n",
        "go.sum": "",
        "cmd/a/main.go": 'package main\nimport (\n\tx "a.test/m/x"\n\t// "a.test/m/unused"\n)\nfunc main() {}',
        "cmd/a/shared.go": 'package main\nimport "a.test/lib/y"\nvar s = "a.test/m/unused" // func main()',
        "x/x.go": 'package x\n//go:embed texts "a b.txt"\nvar f embed.FS',
        "x/texts/deep/one.md": "",
        "x/a b.txt": "",
        "lib/go.mod": "module a.test/lib",
        "lib/y/y.go": "package y",
    }
    left = {"cmd/a/other.go": HELLO, "x/x_test.go": "", "x/texts/_draft": "", "unused/u.go": "package unused"}
    for name, text in (taken | left).items():
        box.write(name, text)
    entry = box.project / "cmd/a/main.go"
    assert set(capture(entry, root_of(entry)).files) == set(taken)


def test_a_missing_toolchain_gives_the_command_that_installs_it(box):
    box.env["PATH"] = box.env["PATH"].partition(":")[0]
    box.write("agent.go", HELLO)
    assert "brew install go" in box.error("run", "agent.go")


@needs_go
def test_the_sdks_own_tests_pass(bare):
    go(bare, "test", "-vet=off", ".", "./internal/...", folder=SDK)


def public_names(manual):
    """Those in what `go doc -all` prints, with the fields and methods of types."""
    owner = ""
    for line in manual.splitlines():
        if declared := re.match(r"(type|var|const|func) (?:\(\w* ?\*?(\w+).*?\) )?(\w*)", line):
            kind, receiver, name = declared.groups()
            owner = f"{name}." if kind == "type" else ""
            yield f"{receiver}.{name}" if receiver else name
        elif members := re.match(r"\t([A-Z]\w*(?:, \w+)*)", line):
            yield from (owner + name for name in members[1].split(", "))


@needs_go
def test_the_public_names_are_those_of_the_committed_list(bare):
    names = sorted(filter(None, public_names(go(bare, "doc", "-all", folder=SDK))))
    assert names == (SDK / "public-names.txt").read_text().split(), "list a new name; never remove one"


@needs_go
def test_a_program_is_built_from_its_packages_and_runs_isolated(bare):
    bare.write("app/go.mod", "module app\ngo 1.22\nrequire far v0.0.0\nreplace far => ../far\n")
    bare.write("far/go.mod", "module far\n")
    bare.write("far/far.go", 'package far\nconst Word = "far"\n')
    bare.write("app/near/near.go", 'package near\nimport _ "embed"\n//go:embed word\nvar Word string\n')
    bare.write("app/near/word", "near")
    bare.write("app/cmd/other.go", HELLO)
    bare.write("app/cmd/name.go", 'package main\nconst name = "written"\n')
    bare.write("app/cmd/name_plan9.go", 'package main\nconst name = "twice"\n')
    bare.write(
        "app/cmd/main.go",
        """package main
        import ("app/near"; "far"; "fmt"; "os")
        func main() { fmt.Print(near.Word, " ", far.Word, " ", os.WriteFile(name, nil, 0o600) != nil) }""",
    )
    run = bare.json("run", "app/cmd/main.go", "--env", "GOFLAGS", env={"GOFLAGS": "-no-such-flag"})
    assert run["output"] == "near far true"
    shutil.rmtree(bare.project / "far")
    assert bare.json("run", "app/cmd/main.go")["output"] == "near far true"


@needs_go
def test_a_failed_build_says_why(bare):
    bare.write("agent.go", HELLO.replace("Print", "Prnt"))
    assert "agent.go:3:19: undefined: fmt.Prnt" in bare.json("run", "agent.go", code=1)["error"]
    bare.write("agent.go", HELLO.replace('"fmt"', '"a.invalid/fmt"'))
    assert "run: go mod init agent && go mod tidy" in bare.json("run", "agent.go", code=1)["error"]
    bare.write("agent.go", "package library")
    assert "not in package main" in bare.error("run", "agent.go")


@needs_go
@pytest.mark.slow
def test_an_attached_run_continues_in_its_own_process(module):
    module.write(
        "counter/main.go",
        """package main
        import ("context"; "chidori.invalid/chidori")
        func count(ctx context.Context, input map[string]int) (int, error) {
            if input["turn"] == 2 { return 2, nil }
            return 0, chidori.ContinueWith(ctx, map[string]int{"turn": input["turn"] + 1})
        }
        func main() { chidori.Main(count) }""",
    )
    assert go(module, "run", "./counter").endswith("2\n")


@needs_go
def test_errors_is_and_as_work_live_and_on_replay(module):
    assert run(module, "errors", "--trusted")["output"] == [True] * 9
    module.ctl("replay", "agent.go", "errors")


@needs_go
def test_a_panic_is_recorded_with_its_place(module):
    assert "boom" in run(module, "panic", code=1)["error"]
    lines = (module.project / "agent.go").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if 'panic("boom")' in text)
    assert f"agent.go:{line}" in module.ctl("show", "panic").stdout


@needs_go
def test_goroutines_end_in_the_recorded_order(module):
    assert sorted(run(module, "race")["output"]) == list("01234567")
    for _ in range(3):
        module.ctl("replay", "agent.go", "race")


@needs_go
def test_a_wait_group_pauses_and_wakes_on_the_pinned_source(module):
    assert run(module, "ask", code=4)["status"] == "paused"
    until(lambda: not module.json("show", "ask")["pid"])
    module.edit("agent.go", '"pinned"', '"edited"')
    module.ctl("answer", "ask", "yes")
    module.ctl("signal", "ask", "n", 2**53 + 1)
    output = module.json("wait", "ask")["output"]
    module.edit("agent.go", '"edited"', '"pinned"')
    assert output == ["pinned", "yes", 2**53 + 1]


@needs_go
def test_types_give_the_schemas_of_tools_and_replies(module, provider):
    provider.will(calls_tool("add", '{"a": "x"}'), calls_tool("add", '{"a": 1, "b": 2}'), says('{"value": [3]}'))
    assert run(module, "model", "--policy", module.policy("tool:add"))["output"] == [3]
    last = provider.requests[-1].body
    assert last["tools"][0]["function"]["parameters"]["properties"]["a"]["description"] == "the first"
    refused, added = (message["content"] for message in last["messages"] if message["role"] == "tool")
    assert "invalid arguments: b is required" in refused and added == "3"


@needs_go
def test_an_http_client_is_recorded(module, site):
    policy = module.write("policy.toml", site.rule)
    site.pages["/old"] = lambda page: page.reply(status=307, location="/echo")
    output = run(module, "web", "-i", f"url={site.url}/old", "--policy", policy)["output"]
    assert output == [{"$bytes": "/wA="}] * 2
    module.ctl("replay", "agent.go", "web")
    assert [visit.path for visit in site.visits] == ["/old", "/echo"] * 2


@pytest.fixture(scope="module")
def program(module):
    go(module, "build", "-o", "program", "agent.go")
    return module.project / "program"


@needs_go
def test_an_attached_run_starts_the_daemon_and_outlives_it(program, box):
    agent = box.spawn(program, "--id", "r", "-i", "do=hold")
    box.reach("hold")
    kill(box.daemon.pid)
    box.open("hold")
    assert json.loads(box.finish(agent).stdout) == "held"
    assert not (box.project / "at-hold").exists()


@needs_go
def test_the_runs_of_one_client_share_a_stream_through_a_restart(program, box):
    agent = box.spawn(program, "together")
    box.reach("hold")
    kill(box.daemon.pid)
    box.open("hold")
    assert box.finish(agent).stdout == "context canceled held [1 2 5 10 17 26 37 50]\n"


@needs_go
def test_a_client_leaves_resumes_and_replays_a_run(program, module):
    assert module.finish(module.spawn(program, "library")).stdout == "context canceled 42 42 1 true true\n"


@needs_go
def test_a_result_that_needs_a_frame_of_its_own_arrives(module):
    assert run(module, "large")["output"] == 2_000_000
