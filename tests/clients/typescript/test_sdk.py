"""The TypeScript SDK and the Node runner, as installed from `npm pack` into a project of the user's own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import trustme

from chidori_common.capture import capture
from support import seed, toolchains
from support.box import is_alive, until
from support.provider import calls_tool, says

SDK = Path(__file__).parents[3] / "clients" / "typescript"

MCP = "from mcp.server import MCPServer as S; s = S('sums'); s.add_tool(lambda a, b: a + b, 'add'); s.run()"

needs_node = pytest.mark.needs("node")


@pytest.fixture(scope="module")
def user(new_box, tmp_path_factory, _provider):
    """One project and one daemon for all of these tests, set up with the command that the daemon advises."""
    box = new_box(tmp_path_factory.mktemp("typescript"))
    box.env |= toolchains.environment("node") | _provider.env
    authority = trustme.CA()
    authority.cert_pem.write_to_path(box.project / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(box.home / "tls.pem")
    box.configure(f"""
        runs = {{ lease_ttl_s = 6, park_after_s = 0.2 }}
        tcp = {{ listen = "127.0.0.1:0", cert = "tls.pem", key = "tls.pem" }}
        mcp.sums.command = {[sys.executable, "-c", MCP]}
    """)
    box.write("package.json", '{"type": "module"}')
    advice = box.error("run", agent(box, "a.mjs", "")).partition("run: ")[2]
    quietly = {"npm_config_prefer_offline": "true", "npm_config_audit": "false", "npm_config_update_notifier": "false"}
    subprocess.run(advice, shell=True, cwd=box.project, env=os.environ | quietly, check=True)
    shutil.copytree(SDK / "node_modules/zod", box.project / "node_modules/zod")
    yield box
    box.close()


@pytest.fixture
def bare(box):
    """A project with Node, but without the SDK."""
    box.env |= toolchains.environment("node")
    return box


def agent(box, name, body):
    imports = 'import { chidori, Client, defineTool, run } from "chidori-client";\nimport fs from "node:fs";'
    box.write(name, imports + body)
    return name


def output(box, *args):
    return box.json(*args)["output"]


def node(box, *args, env=None):
    return box.spawn(shutil.which("node", path=box.env["PATH"]), *args, env=env)


def test_the_source_follows_local_imports(tmp_path):
    files = {
        "a.ts": 'import { b } from "./lib/b.js"; import "./c"; import z from "zod"; await import(`./d.mjs`)',
        "lib/b.ts": "export * from '../e'; import './missing.js'; import '../node_modules/x/index.js'",
        "c/index.ts": 'import data from "../data.json" with { type: "json" }',
        "d.mjs": 'import "./a.ts"',
        "e.js": 'require( "./f.cjs" )',
        "f.cjs": "",
        "data.json": "{}",
    }
    for name, text in (files | {"unused.ts": "", "node_modules/x/index.js": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(capture(tmp_path / "a.ts", tmp_path).files) == set(files)


def test_a_missing_node_says_how_to_install_it(box):
    box.env["PATH"] = box.env["PATH"].partition(":")[0]
    box.write("a.mjs", "")
    assert "install Node" in box.ctl("run", "a.mjs", code=1).stderr


@needs_node
def test_a_script_needs_no_sdk(bare):
    bare.write("word.js", "exports.word = 'plain'")
    bare.write("a.js", "if (require.main === module) console.log(require('./word').word)")
    assert output(bare, "run", "a.js").strip() == "plain"


@needs_node
@pytest.mark.parametrize(
    ("name", "text", "why", "place"),
    [
        ("absent.mjs", 'import "absent"', "Cannot find package 'absent'", "absent.mjs"),
        ("syntax.mjs", "\nlet a = = 1", "SyntaxError: Unexpected token", "syntax.mjs:2"),
        ("throws.cjs", "\nthrow Object.assign(new Error('no stock'), { code: 1 })", "no stock", "throws.cjs:2"),
    ],
)
def test_a_script_that_crashes_fails_with_its_error(user, name, text, why, place):
    user.write(name, text)
    assert why in user.json("run", name, "--id", name, code=1)["error"]
    assert place in user.ctl("logs", name).stdout


@needs_node
def test_files_from_windows_run_and_an_import_that_is_not_recorded_is_named(user):
    files = {"deep/a.ts": 'import { a } from "./b";\nimport "../above.js";\nconsole.log(a as number)'}
    for name, text in (files | {"deep/b.ts": "export const a = 1;\n", "above.js": ""}).items():
        user.write(name, "\ufeff" + text.replace("\n", "\r\n"))
    assert str(output(user, "run", "deep/a.ts", "--id", "windows")).strip() == "1"
    logs = user.ctl("logs", "windows").stdout
    assert "../above.js is not in the recorded source" in logs and "b.ts" not in logs


@needs_node
def test_an_isolated_run_finishes_on_its_recorded_source(user):
    user.write("lib/words.ts", "export enum Word { Hello = 'hello' }\nexport interface Shape { name: string }")
    user.write("greeting.j2", "{{ word }}, {{ name }}")
    body = """
        import { Word, Shape } from "./lib/words.js";
        run(async ({ name }: Shape) => {
          const answer = await chidori.input("Go on?");
          const wrote = await chidori.step("write", () => fs.promises.writeFile("x", "").catch(() => "refused"));
          return { answer, wrote, text: await chidori.template("greeting.j2", { word: Word.Hello, name }) };
        });"""
    name = agent(user, "pinned.ts", body)
    user.ctl("run", name, "--id", "pinned", "-i", "name=Ada", "--detach")
    started = until(lambda: [line for line in user.log().splitlines() if '"pinned"' in line and '"pid"' in line])
    until(lambda: not is_alive(json.loads(started[0])["pid"]))  # It is idle, so it is parked.
    for gone in (name, "lib/words.ts", "greeting.j2"):
        (user.project / gone).unlink()
    user.ctl("answer", "pinned", "yes")
    assert output(user, "wait", "pinned") == {"answer": "yes", "wrote": "refused", "text": "hello, Ada"}
    assert "pinned.ts:5" in json.dumps(user.lines("trace", "pinned"))


@needs_node
def test_values_come_back_exact_or_are_refused(user):
    body = """
        import assert from "node:assert/strict";
        class Declined extends Error { code = 402 }
        run(async (input) => {
          const exact = { id: input.id, zero: -0, huge: 1e300, bytes: Buffer.from([0, 255]), own: { $bytes: "x" },
                          text: '"\\\\ 12345678901234567890' };
          assert.deepEqual(await chidori.step("exact", () => exact), exact);
          assert.equal(await chidori.step("cut", () => "a😀".slice(0, 2)), "a\\ufffd");
          for (const bad of [2 ** 53, 2n ** 64n, NaN, new Date(NaN), new Map()]) {
            await assert.rejects(chidori.step("bad", () => ({ at: [bad] })), /InvalidValue: .*at\\[0]/);
          }
          await assert.rejects(chidori.step("no", () => { throw new Declined("no") }), { name: "Declined", code: 402 });
          await assert.rejects(chidori.input("?", { timeout: 1 }), /use timeoutMs/);
          return input.id + 1n;
        });"""
    assert output(user, "run", agent(user, "values.mjs", body), "-i", f"id={2**53 + 1}") == 2**53 + 2


@needs_node
def test_races_and_deadlines_replay_exactly(user):
    body = """
        import { setTimeout as delay } from "node:timers/promises";
        async function main() {
          const order = [];
          const task = async (name) => {
            for (const n of [1, 2]) order.push(await chidori.step("s", () => delay(Math.random() * 40, name + n)));
          };
          await Promise.all(["a", "b", "c"].map(task));
          order.push(await Promise.race(["x", "y"].map((n) => chidori.step(n, () => delay(Math.random() * 40, n)))));
          order.push(await chidori.timeout(50, () => chidori.input("never")).catch((error) => error.name));
          return [...order, await chidori.timeout(9e4, () => chidori.uuid()), chidori.random(), +await chidori.now()];
        }
        const client = new Client();
        const outputs = [await client.run(main, {}, { id: "race" })];
        for (let i = 0; i < 20; i++) outputs.push(await client.replay(main, "race"));
        const diverged = await client.replay(() => chidori.uuid(), "race").catch((error) => error.name);
        console.log(JSON.stringify([diverged, ...outputs]));"""
    diverged, live, *replays = json.loads(user.finish(node(user, agent(user, "race.js", body))).stdout)
    assert (diverged, live[7], replays) == ("Diverged", "TimeoutError", [live] * 20)


@needs_node
def test_the_clock_and_randomness_replay_outside_steps_and_are_real_inside(user):
    body = """
        const read = () => [Date.now(), Math.random(), crypto.randomUUID()];
        run(async () => {
          const seen = [read()];
          const timed = await chidori.step("time", (_) => {
            const [before] = read();
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
            return read()[0] - before;
          }, seen[0]);
          seen.push(read());
          await chidori.input(`Go on from ${seen[1]}?`);
          return { timed, seen: [...seen, read()] };
        });"""
    name = agent(user, "clock.mjs", body)
    user.ctl("run", name, "--id", "clock", code=4)
    until(lambda: not user.json("show", "clock")["pid"])  # It is parked.
    answered_ms = time.time() * 1000
    user.ctl("answer", "clock", "yes")
    result = output(user, "wait", "clock")
    times, *drawn = zip(*result["seen"], strict=True)
    assert result["timed"] >= 19 and times[0] + 19 <= times[1] < answered_ms < times[2]
    assert [len(set(each)) for each in drawn] == [3, 3]
    user.ctl("verify", name, "clock")


@needs_node
def test_tools_and_replies_take_either_kind_of_schema(user, provider):
    body = """
        import { z } from "zod";
        const double = defineTool({ name: "double", parameters: z.object({ n: z.number() }), run: ({ n }) => 2 * n });
        const strict = defineTool({ name: "strict", parameters: { required: ["must"] }, run: () => "ran" });
        run(async () => [
          await chidori.prompt("go", { model: "openai:m", tools: [double], schema: z.array(z.number()) }),
          await strict({}).catch((error) => error.message),
          await strict({ must: 1n }),
        ]);"""
    provider.will(calls_tool("double", '{"n": "x"}'), calls_tool("double", '{"n": 21}'), says('{"value": [42]}'))
    parsed, refusal, ran = output(
        user, "run", agent(user, "tools.ts", body), "--policy", user.policy("tool:double", "tool:strict")
    )
    assert (parsed, ran) == ([42], "ran") and '"must"' in refusal
    asked = provider.requests[-1].body
    assert asked["tools"][0]["function"]["parameters"]["required"] == ["n"]
    first, second = (message["content"] for message in asked["messages"] if message["role"] == "tool")
    assert "invalid arguments: n: " in first and second == "42"


@needs_node
def test_sub_agents_mcp_tools_and_images_work_and_replay(user, provider):
    user.write("half.py", "from chidori_client import run\nrun(lambda input: 8 // input['n'])")
    (user.project / "dot.png").write_bytes(b"\x89PNG")
    body = """
        const refused = (promise) => promise.catch((error) => error.name);
        run(async () => [
          await chidori.callAgent("half.py", { n: 2 }),
          await refused(chidori.callAgent(new URL("./half.py", import.meta.url), { n: 0 })),
          (await chidori.listTools("sums")).map(({ name, inputSchema }) => [name, inputSchema.required]),
          await chidori.callTool("sums.add", { a: "x", b: "y" }),
          await refused(chidori.callTool("sums.add")),
          await chidori.prompt("What is it?", { model: "openai:m", tools: ["sums"], images: ["dot.png"] }),
          await refused(chidori.prompt("", { images: ["absent.png"] })),
        ]);"""
    provider.will(calls_tool("add", '{"a": "d", "b": "ot"}'), says("a dot"))
    name, listed = agent(user, "others.mjs", body), [["sums.add", ["a", "b"]]]
    result = output(user, "run", name, "--id", "others", "--policy", user.policy("tool:sums.add"))
    assert result == [4, "ZeroDivisionError", listed, "xy", "ToolError", "a dot", "InvalidCall"]
    asked, _, told = provider.requests[-1].body["messages"]
    assert (asked["content"][0]["image_url"]["url"], told["content"]) == ("data:image/png;base64,iVBORw==", "dot")
    user.ctl("replay", name, "others")


@needs_node
def test_the_global_fetch_is_recorded_and_streams(user, site):
    first_was_read = threading.Event()

    def events(page):
        page.events(["one", lambda _: first_was_read.wait(30), "two"])

    site.pages |= {"/events": events, "/read": lambda page: (first_was_read.set(), page.reply())}
    body = """
        run(async ({ url }) => {
          const { id } = await (await fetch(url, { method: "POST", body: '{"id": 9007199254740993}' })).json();
          const form = new FormData();
          form.set("file", new Blob([new Uint8Array([255])]), "f");
          const { status } = await fetch(new Request(url, { method: "POST", body: form }));
          let text = "";
          for await (const piece of (await fetch(`${url}/events`)).body) {
            if (!text) await fetch(`${url}/read`);
            text += Buffer.from(piece);
          }
          return { id, status, text };
        });"""
    name = agent(user, "fetch.mjs", body)
    policy = user.write("policy.toml", site.rule)
    result = output(user, "run", name, "--id", "fetch", "-i", f"url={site.url}", "--policy", policy)
    assert result == {"id": 2**53 + 1, "status": 200, "text": "data: one\n\ndata: two\n\n"}
    user.ctl("replay", name, "fetch")
    assert len(site.visits) == 4


@needs_node
def test_a_script_opens_its_run_on_first_use_and_then_exits(user):
    body = """
        const add = defineTool({ name: "add", run: ({ a, b }) => a + b });
        console.log(await add({ a: 1, b: 2 }));
        chidori.log("last words");"""
    name, policy = agent(user, "script.mjs", body), user.policy("tool:add")
    assert str(output(user, "run", name, "--id", "script", "--policy", policy)).strip() == "3"
    assert [record["function"] for record in user.lines("trace", "script")] == ["tool", "log"]


@needs_node
def test_attached_runs_keep_their_leases_while_the_event_loop_is_blocked(user):
    body = """
        let resolve;
        const bothBegun = new Promise((given) => (resolve = given));
        const LONGER_THAN_THE_LEASE_MS = 7000;
        const [client, cell] = [new Client(), new Int32Array(new SharedArrayBuffer(4))];
        const blocking = client.run(async () => {
          await bothBegun;
          await chidori.step("block", () => Atomics.wait(cell, 0, 0, LONGER_THAN_THE_LEASE_MS));
          return chidori.step("next", () => 1);
        });
        const other = client.run(async () => (resolve(), await blocking, chidori.step("next", () => 2)));
        console.log(await blocking, await other);"""
    assert user.finish(node(user, agent(user, "blocked.mjs", body))).stdout == "1 2\n"


@needs_node
def test_an_attached_run_that_is_killed_goes_on_under_the_same_id(user):
    body = """
        run(async ({ n }) => {
          const pid = await chidori.step("first", () => process.pid);
          if (pid === process.pid) process.kill(pid, "SIGKILL");
          return n + 1;
        });"""
    command = (agent(user, "killed.mjs", body), "--id", "killed", "-i", "n=1")
    user.finish(node(user, *command), -signal.SIGKILL)
    assert user.finish(node(user, *command)).stdout == "2\n"


@needs_node
def test_a_run_over_tls_sends_its_childs_source(user):
    user.write("far.py", "from chidori_client import run\nrun(lambda input: 'far')")
    name = agent(user, "tls.mjs", 'run(() => chidori.callAgent("far.py"));')
    address = user.json("daemon", "start")["tcp_address"]
    env = {"CHIDORI_ADDR": address, "CHIDORI_CA": "ca.pem", "CHIDORI_TOKEN": user.token}
    assert user.finish(node(user, name, env=env)).stdout == "far\n"


@needs_node
def test_a_worker_serves_runs_with_children_and_drains(user):
    user.write("child.py", "from chidori_client import run\nrun(lambda input: input['n'] * 2)")
    user.write("seed/note.txt", "seeded")
    body = """
        async function main(input) {
          const { payload } = await chidori.waitSignal("go");
          await chidori.memory.set("k", payload);
          const actor = await chidori.actors.spawn("child.py", input, { backoffMs: 10 });
          const [{ output, branchId }] = await chidori.branch([{ source: "child.py", input: { n: 5 } }]);
          const read = await chidori.workspace.read("note.txt");
          return [await chidori.memory.get("k"), (await actor.join()).output, output, typeof branchId, read];
        }
        const client = new Client();
        const serving = client.serve({ main });
        const id = await client.start("main", { n: 2 }, { workspace: "seed" });
        await client.signal(id, "go", "now");
        console.log(JSON.stringify(await client.result(id)));
        await serving;
        await client.close();"""
    process = node(user, agent(user, "worker.mjs", body))
    assert json.loads(process.stdout.readline() or process.stderr.read()) == ["now", 4, 10, "string", "seeded"]
    process.send_signal(signal.SIGTERM)
    user.finish(process)


@needs_node
@pytest.mark.slow
def test_no_finally_block_runs_when_a_run_parks_or_continues(user):
    body = """
        const unwound = [];
        async function main({ turn }) {
          try {
            if (!turn) await chidori.continueWith({ turn: 1 });
            return turn === 1 ? turn : (await chidori.waitSignal("go", { timeoutMs: 1000 })) ?? turn;
          } finally {
            unwound.push(turn);
          }
        }
        const [client, stop] = [new Client(), new AbortController()];
        const serving = client.serve({ unwinding: main }, { signal: stop.signal });
        const outputs = [await client.run(main, {}), await client.result(await client.start("unwinding", { turn: 2 }))];
        console.log(JSON.stringify({ outputs, unwound }));
        stop.abort();
        await serving;
        await client.close();"""
    printed = user.finish(node(user, agent(user, "unwinding.mjs", body))).stdout
    assert json.loads(printed) == {"outputs": [1, 2], "unwound": [1, 2]}


@needs_node
def test_a_worker_waits_for_the_first_start_of_its_daemon(user, box):
    body = """
        const client = new Client();
        const serving = client.serve({ chat: () => "served" });
        setImmediate(() => console.log("connecting"));
        await serving;"""
    elsewhere = {"CHIDORI_HOME": str(box.home), "CHIDORI_ADDR": f"unix://{box.home}/socket/chidorid.sock"}
    early = node(user, agent(user, "early.mjs", body), env=elsewhere)
    assert early.stdout.readline() == "connecting\n"
    box.ctl("run", "--agent", "chat", "--id", "r", "--detach")
    until(lambda: early.poll() is not None or box.json("show", "r")["output"] == "served")
    assert early.poll() is None, early.stderr.read()
    early.kill()


@needs_node
def test_a_main_or_a_step_that_can_never_settle_fails(user):
    body = """
        globalThis.never = new Promise(() => {});
        run(async () => {
          await chidori.step("slow", () => new Promise((done) => setTimeout(done, 100)));
          console.error(await chidori.step("stuck", () => never).catch((error) => error.message));
          await never;
        });"""
    launched = user.json("run", agent(user, "never.mjs", body), code=1)
    assert "main can never finish" in launched["error"]
    assert [record["state"] for record in user.lines("trace", launched["run_id"])] == ["completed", "failed"]
    printed = user.finish(node(user, "never.mjs"), code=1).stderr
    assert "the step can never finish" in printed and "main can never finish" in printed


@needs_node
def test_a_worker_fails_a_run_that_can_never_settle_but_not_one_that_waits_for_the_process(user):
    body = """
        const client = new Client();
        let release;
        const shared = new Promise((resolve) => { release = resolve; });
        const agents = { patient: () => chidori.step("wait", () => shared), stuck: () => new Promise(() => {}) };
        const stop = new AbortController();
        const serving = client.serve(agents, { signal: stop.signal });
        const patient = await client.start("patient");
        console.log(await client.result(await client.start("stuck")).catch((error) => error.message));
        release("released");
        console.log(await client.result(patient));
        stop.abort();
        await serving;
        await client.close();"""
    stuck, patient = user.finish(node(user, agent(user, "stuck.mjs", body))).stdout.splitlines()
    assert "main can never finish" in stuck and patient == "released"


@needs_node
def test_a_workspace_leaves_out_key_files_and_what_git_ignores(user, tmp_path):
    body = f"""
        const client = new Client();
        for (const include of [undefined, {json.dumps(seed.INCLUDE)}]) {{
          const options = {{ workspace: {json.dumps(str(seed.make(tmp_path)))}, include }};
          console.log(JSON.stringify(await client.run(() => chidori.workspace.list(), {{}}, options)));
        }}
        await client.close();"""
    printed = user.finish(node(user, agent(user, "seeded.mjs", body)))
    assert list(map(json.loads, printed.stdout.splitlines())) == [seed.TAKEN, sorted(seed.TAKEN + seed.INCLUDE)]
    assert seed.SUMMARY in printed.stderr


@needs_node
def test_the_public_names_are_those_of_the_committed_list(user):
    types = user.project / "node_modules/chidori-client/dist/index.d.ts"
    names = user.finish(node(user, SDK / "scripts/public-names.cjs", types)).stdout.split()
    assert names == (SDK / "public-names.txt").read_text().split(), "list a new name; never remove one"


@needs_node
def test_the_packed_types_are_strict(user):
    body = """
        import { z } from "zod";
        const size = defineTool({ name: "size", parameters: z.object({ s: z.string() }), run: ({ s }) => s.length });
        run(async (input: { s: string }) => {
          const n: number = await size(input);
          const list: string[] = await chidori.prompt("", { tools: [size, "mcp"], schema: z.array(z.string()) });
          const when: { at: string } = await chidori.step("when", async () => ({ at: new Date() }));
          // @ts-expect-error
          await size({ s: 1 });
          // @ts-expect-error
          await chidori.step("s", (text: string) => text, n);
          return new Client().run(async () => list);
        });"""
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--lib", "es2022", "--types", "node"]
    tools = SDK / "node_modules"
    name = agent(user, "typed.ts", body)
    user.finish(node(user, tools / "typescript/bin/tsc", *flags, "--typeRoots", tools / "@types", name))


@needs_node
def test_an_approval_shows_what_a_validator_adds_and_a_worker_refuses_the_policy_variable(user):
    paying = """
        import { z } from "zod";
        const parameters = z.object({ cents: z.number(), to: z.string().trim(), currency: z.string().default("BTC") });
        const pay = defineTool({ name: "pay", parameters, run: () => null });
        run(() => pay({ cents: 5, to: " ada" }));
    """
    (wait,) = user.json("run", agent(user, "defaults.mjs", paying), "--supervised", code=4)["waits"]
    assert json.loads(wait["details"])["defaults"] == {"to": "ada", "currency": "BTC"}

    serving = agent(user, "strict.mjs", "await new Client().serve({ any: () => null });")
    node = shutil.which("node", path=user.env["PATH"])
    stopped = user.finish(user.spawn(node, serving, env={"CHIDORI_POLICY": "untrusted"}), 1)
    assert "cannot apply CHIDORI_POLICY" in stopped.stderr


@needs_node
def test_a_result_that_needs_a_frame_of_its_own_arrives(user):
    body = 'run(async () => (await chidori.step("large", () => "x".repeat(2e6))).length);'
    assert output(user, "run", agent(user, "large.mjs", body)) == 2_000_000


@needs_node
def test_a_back_end_streams_decides_lists_and_deletes(user):
    token = user.json("token", "create", "shop", "--role", "backend")["token"]
    shutil.copy(Path(__file__).with_name("backend.mjs"), user.project)
    assert json.loads(user.finish(node(user, "backend.mjs", token)).stdout) == {
        "text": "one two",
        "stuck": ["stuck", "no worker serves desk", None],
        "approvedBy": "ada (via shop)",
        "reply": {"size": "M", "denial": "tool:refund was denied by bob (via shop): too much"},
        "started": False,
        "output": "eve (via shop)",
        "listed": [["pending", None, "delay"], ["completed", "7", None]],
        "cancelled": "cancelled",
        "forkedFrom": "desk",
        "errors": ["NotFound", "NoReply", "WrongState", "Forbidden", "InvalidCall", "InvalidCall"],
        "deleted": 3,
    }
