"""In TypeScript too, errors keep their class, cause, members and properties, and a step cannot change its arguments."""

import json
import shutil
import subprocess

import pytest

from support import toolchains

SDK = toolchains.ROOT / "clients" / "typescript"
KEY = "sk-4f9c2b7e1d"

pytestmark = pytest.mark.needs("node")

PRELUDE = """
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { inspect } from "node:util";
import { chidori, Client, defineTool, InvalidCall, InvalidValue, RecordedError } from "chidori-client";
import { z } from "zod";

const caught = (fail) => chidori.step("fail", fail).then(() => assert.fail("nothing was thrown"), (error) => error);
const client = new Client();
const id = process.argv[2];
await (process.argv[3] ? client.replay(main, id) : client.run(main, {}, { id }));
await client.close();
"""


@pytest.fixture
def check(shared_box, tmp_path):
    """Runs an agent's assertions live, and on replay in a new process. Returns the run's trace."""
    subprocess.run([SDK / "scripts/setup"], check=True)
    box = shared_box.with_project(tmp_path)
    box.env |= toolchains.environment("node")
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/chidori-client").symlink_to(SDK)
    (tmp_path / "node_modules/zod").symlink_to(SDK / "node_modules/zod")

    def check(body):
        box.write("agent.mjs", f"{PRELUDE}\nasync function main() {{{body}}}")
        for more in ([], ["replay"]):
            box.finish(box.spawn(shutil.which("node", path=box.env["PATH"]), "agent.mjs", tmp_path.name, *more))
        return json.dumps(box.lines("trace", tmp_path.name))

    return check


def test_an_error_keeps_its_class_cause_members_and_properties(check):
    check("""
        class Refused extends RangeError {
          #code;
          constructor(code, options) { super("refused", options); this.#code = code; this.at = new Date(5); }
          get code() { return this.#code; }
          describe() { return `${this.message} at ${this.at.getTime()}`; }
        }
        class Other extends RangeError {}
        const fail = () => { throw new Refused(7n, { cause: new TypeError("inner", { cause: { line: 3 } }) }); };
        const error = await caught(() => chidori.step("inner", fail));
        assert(error instanceof RangeError && error instanceof Refused && error instanceof RecordedError);
        assert(!(error instanceof Other) && !(error instanceof TypeError) && !(1 instanceof Error));
        assert.deepEqual([error.code, error.describe(), error.cause.cause], [7n, "refused at 5", { line: 3 }]);
        assert.equal(error.cause.constructor, TypeError);

        const all = await caught(() => Promise.any([Promise.reject(new Other("a")), Promise.reject("b")]));
        assert(all instanceof AggregateError && all.errors[0] instanceof Other && all.errors[1] === "b");

        const invalid = await caught(() => z.object({ count: z.number() }).parse({}));
        assert(invalid instanceof z.ZodError && `${invalid}`.includes("count"));
        assert.deepEqual(invalid.issues[0].path, ["count"]);

        const exit = await caught(() => execFileSync("sh", ["-c", "echo out; exit 3"]));
        assert.deepEqual([exit.status, exit.stdout], [3, Buffer.from("out\\n")]);

        const aborted = await caught(() => AbortSignal.abort().throwIfAborted());
        assert(aborted instanceof DOMException && aborted.name === "AbortError" && aborted.code === 20);
        assert.equal((await caught(() => { throw { code: "busy" }; })).code, "busy");
    """)


def test_an_error_keeps_no_credentials_and_says_what_it_lacks(check):
    trace = check(
        f"const key = {KEY!r};"
        + """
        const error = await caught(() => {
          const headers = { Authorization: `Bearer ${key}`, "X-Api-Key": key, "retry-after": "3" };
          throw Object.assign(new Error("refused"), {
            headers: new Headers(headers),
            response: new Response("slow", { status: 429, headers: { ...headers, "set-cookie": key } }),
            request: new Request(`http://a.test/?api_key=${key}`, { method: "POST", headers, body: key }),
            config: { method: "post", url: `http://u:${key}@a.test/`, headers, data: key },
            socket: new AbortController(),
          });
        });
        assert.deepEqual([error.response.status, error.headers.get("retry-after")], [429, "3"]);
        assert.deepEqual([error.request.method, error.config.headers], ["POST", { "retry-after": "3" }]);
        assert.throws(() => error.socket, /socket of Error was not recorded.*AbortController/);
        await assert.rejects(error.response.text(), /not recorded/);
        assert(inspect(error).includes("refused"));
    """
    )
    assert "retry-after" in trace and KEY not in trace


def test_what_replay_would_lose_is_refused_and_a_path_is_no_template(check):
    check("""
        const sort = defineTool({ name: "sort", run: ({ items }) => items.sort() });
        await assert.rejects(chidori.step("add", (list) => list.push(1), []), /add changed its argument 1.*a copy/);
        await assert.rejects(sort({ items: [2, 1] }), InvalidValue);
        const cart = { cents: 5 };
        const paying = defineTool({ name: "pay", run: () => assert.fail("it ran") })(cart);
        cart.cents = 90000;
        await assert.rejects(paying, /pay did not run, since its arguments changed/);
        assert.deepEqual(await chidori.step("sorted", (list) => list.toSorted(), [2, 1]), [1, 2]);
        await assert.rejects(chidori.step("match", () => /b/.exec("ab")), /array with the property/);
        for (const path of ["b.yaml", "a/ask", "a b/c.vm"]) await assert.rejects(chidori.template(path), InvalidCall);
        assert.equal(await chidori.template("Say yes/no."), "Say yes/no.");
    """)
