/** Tests the agent against each recorded run in runs/. No model is asked, and no tool runs. */

import assert from "node:assert";
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { test } from "node:test";

const runs = readdirSync("runs").filter((name) => existsSync(`runs/${name}/manifest.json`));
assert(runs.length > 0, "runs/ has no recorded run; README.md says how to record one");

for (const run of runs) {
  test(`${run}: it makes the recorded calls`, () => check("replay", run));
  test(`${run}: it survives a crash at any call`, () => check("drill", run));
}

/**
 * @param {string} command
 * @param {string} run
 */
function check(command, run) {
  const result = spawnSync("chidorictl", [command, "agent.ts", run, "--runs-dir", "runs"], { encoding: "utf8" });
  assert.ifError(result.error);
  assert(result.status === 0, result.stdout + result.stderr);
}
