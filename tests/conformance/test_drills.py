"""Drills of the agents of the other SDKs. tests/daemon/drills has those of Python."""

import json

import pytest

from support import toolchains

TYPESCRIPT = """
    import { readFileSync } from "node:fs";
    import { chidori, run } from "chidori-client";

    let token = "none";

    run(async () => {
      await chidori.step("connect", () => void (token = "t-1"));
      await chidori.step("query", () => chidori.prompt(token));
      return chidori.prompt(readFileSync("tone.txt", "utf8"));
    });
"""
GO = """
    package main

    import (
        "context"
        "os"

        "chidori.invalid/chidori"
    )

    var token = "none"

    func main() {
        chidori.Main(func(ctx context.Context, _ any) (string, error) {
            chidori.Step(ctx, "connect", func(context.Context) (any, error) { token = "t-1"; return nil, nil })
            chidori.Step(ctx, "query", func(ctx context.Context) (string, error) {
                return chidori.Prompt[string](ctx, token, chidori.PromptOptions{})
            })
            tone, _ := os.ReadFile("tone.txt")
            return chidori.Prompt[string](ctx, "be "+string(tone), chidori.PromptOptions{})
        })
    }
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sdk", "name", "code", "lines"),
    [
        pytest.param("typescript", "faulty.ts", TYPESCRIPT, (8, 10), marks=pytest.mark.needs("node"), id="typescript"),
        pytest.param("go", "faulty/main.go", GO, (15, 20), marks=pytest.mark.needs("go"), id="go"),
    ],
)
@pytest.mark.needs(*toolchains.FOR_GATEWAY)
def test_a_changed_global_and_an_outside_file_are_named_with_their_lines(harness, sdk, name, code, lines):
    harness.entry(sdk)
    box, run_id = harness.box, f"faulty-{sdk}"
    entry = box.write(f"{sdk}/{name}", code)
    box.write("tone.txt", "kind")
    box.ctl("run", entry, "--id", run_id, "--model", "echo")
    report = box.json("drill", entry, run_id, "--skip", "order", code=3)
    found = [(fault["cause"], fault["site"]) for fault in report["faults"]]
    assert found == [("lost_state", f"{name}:{lines[0]}"), ("outside_file", f"{name}:{lines[1]}")], json.dumps(report)
