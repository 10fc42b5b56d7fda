"""Carries out a conformance scenario with the Python SDK. ../../README.md specifies the language."""

import asyncio
import dataclasses
import datetime
import json
import math
import os
import time
from pathlib import Path

import chidori_client as sdk
from chidori_client import chidori, run

KINDS = {
    "InvalidValue": sdk.InvalidValue,
    "InvalidCall": sdk.InvalidCall,
    "Timeout": TimeoutError,
    "FileNotFound": FileNotFoundError,
    "TemplateError": sdk.TemplateError,
    "ProviderError": sdk.ProviderError,
    "ReplyError": sdk.ReplyError,
    "Rejected": sdk.Rejected,
    "Denied": sdk.Denied,
    "NotFound": sdk.NotFound,
    "RunCancelled": sdk.RunCancelled,
}


@chidori.tool
def shout(text: str) -> str:
    """Shout it."""
    return text.upper()


def build(value, last):
    match value:
        case {"is": "last"}:
            return last
        case {"is": "int", "text": text}:
            return int(text)
        case {"is": "float", "text": text}:
            return float(text)
        case {"is": "bytes", "hex": digits}:
            return bytes.fromhex(digits)
        case {"is": "cut", "text": text}:
            return text + "\ud83d"
        case {"is": "time", "text": text}:
            return datetime.datetime.fromisoformat(text)
        case dict():
            return {key: build(item, last) for key, item in value.items()}
        case list():
            return [build(item, last) for item in value]
    return value


def describe(value):
    match value:
        case bytes():
            return {"is": "bytes", "hex": value.hex()}
        case int() if abs(value) >= 2**53:
            return {"is": "int", "text": str(value)}
        case float() if value == 0 and math.copysign(1, value) < 0:
            return {"is": "float", "text": "-0.0"}
        case dict():
            return {key: describe(item) for key, item in value.items()}
        case list():
            return [describe(item) for item in value]
    return value


def caught(error, mentions):
    kind = next((name for name, kind in KINDS.items() if isinstance(error, kind)), "other")
    return {"error": kind} | ({"mentions": mentions in str(error)} if mentions else {"message": str(error)})


def retry_of(op):
    if retry := op.get("retry"):
        on = TimeoutError if retry.get("only_timeouts") else retry.get("codes")
        return sdk.Retry(retry["attempts"], retry["backoff"], on=on)
    return None


async def call(function, args):
    match function.split("."):
        case ["uuid"]:
            return str(await chidori.uuid())
        case ["patched"]:
            return await chidori.patched(args["name"])
        case ["log"]:
            return await chidori.log(args["message"])
        case ["continue_with"]:
            return await chidori.continue_with(args["input"])
        case ["template"]:
            return await chidori.template(args["source"], args["vars"])
        case [group, method]:
            return await getattr(getattr(chidori, group), method)(**args)
    raise NotImplementedError(function)


class Interpreter:
    def __init__(self, folder):
        self.folder = folder

        @chidori.tool
        def pay(cents: int) -> str:
            """Pay."""
            self.effect(f"paid {cents}", keyed=False)
            return "paid"

        self.pay = pay

    async def results(self, operations):
        results = []
        for operation in operations:
            results.append(await self.perform(operation, results[-1] if results else None))
        return results

    async def block(self, operations):
        return (await self.results(operations) or [None])[-1]

    def effect(self, text, keyed):
        with (self.folder / "effects").open("a") as file:
            file.write(f"{text} {chidori.idempotency_key}\n" if keyed else f"{text}\n")

    def gate(self, name):
        if not (opened := self.folder / f"open-{name}").exists():
            (self.folder / f"at-{name}").write_text(str(os.getpid()))
        while not opened.exists():
            time.sleep(0.01)

    async def race(self, blocks):
        order = []

        async def enter(index, block):
            await self.block(block)
            order.append(index)

        await asyncio.gather(*(enter(index, block) for index, block in enumerate(blocks)))
        return order

    async def respond(self, op):
        options = {"model": op["model"], "tools": [self.pay]}
        if op.get("streamed"):
            stream = chidori.stream(op["text"], **options)
            async for _ in stream:
                pass
            response = stream.response
        else:
            response = await chidori.respond(op["text"], **options)
        calls = [{"id": call.id, "input": call.input} for call in response.tool_calls]
        return {"text": response.text, "calls": calls, "cost_usd": response.cost_usd}

    async def perform(self, op, last):
        async def step_body(*args):
            return await self.block(op["do"])

        async def tool_body(value):
            return await self.block(op["do"])

        match op["op"]:
            case "value":
                return build(op["value"], last)
            case "describe":
                return describe(last)
            case "effect":
                return self.effect(op["text"], op.get("keyed"))
            case "gate":
                return self.gate(op["name"])
            case "fail":
                if chidori.attempt < op.get("before_attempt", math.inf):
                    raise RuntimeError(op["message"])
                return None
            case "attempt":
                return chidori.attempt
            case "try":
                try:
                    return await self.block(op["do"])
                except Exception as error:
                    return caught(error, op.get("mentions"))
            case "all":
                return await asyncio.gather(*map(self.block, op["each"]))
            case "timeout":
                async with chidori.timeout(op["seconds"]):
                    return await self.block(op["do"])
            case "race":
                return await self.race(op["each"])
            case "step":
                args = build(op.get("args", []), last)
                return await chidori.step(op["name"], step_body, *args, key=op.get("key"), retry=retry_of(op))
            case "tool":
                tool = chidori.tool(name=op["name"], idempotent=op.get("idempotent", False), retry=retry_of(op))(
                    tool_body
                )
                return await tool(build(op["value"], last))
            case "prompt":
                tools = [tool for name, tool in (("shout", shout), ("pay", self.pay)) if op.get(name)]
                options = {"model": op["model"], "tools": [*tools, *op.get("mcp", ())], "schema": op.get("schema")}
                return await chidori.prompt(build(op["text"], last), **options)
            case "respond":
                return await self.respond(op)
            case "stream":
                return [delta.text async for delta in chidori.stream(op["text"], model=op["model"])]
            case "http":
                response = await chidori.http(op["method"], op["url"], body=op.get("body"), retry=retry_of(op))
                return {"status": response.status, "body": response.text}
            case "exec":
                options = {name: build(op.get(name), last) for name in ("cwd", "env", "stdin", "timeout")}
                return dataclasses.asdict(await chidori.exec(op["command"], retry=retry_of(op), **options))
            case "input":
                return await chidori.input(op["prompt"], default=op.get("default"), timeout=op.get("timeout"))
            case "sleep":
                return await chidori.sleep(op["seconds"])
            case "wait_signal" | "poll_signal":
                signal = await getattr(chidori, op["op"])(op["names"])
                return signal and {"name": signal.name, "payload": signal.payload}
            case "reply":
                signal = await chidori.wait_signal(op["name"])
                return await signal.reply(signal.payload)
            case "wait_run":
                outcome = await chidori.wait_run(op["name"])
                return {"status": outcome.status, "output": outcome.output}
            case "branch":
                outcomes = await chidori.branch(op["variants"])
                if "adopt" in op:
                    await chidori.workspace.adopt(outcomes[op["adopt"]])
                return [{"label": each.label, "status": each.status, "output": each.output} for each in outcomes]
            case "label":
                return await chidori.label(**op["labels"])
            case "add":
                return await chidori.memory.update(op["key"], lambda count: count + op["value"], 0)
            case "call":
                return await call(op["function"], build(op["args"], last))
        raise NotImplementedError(op["op"])


async def main(input):
    folder = Path(input.get("folder", "."))
    program = input["program"] if "program" in input else json.loads((folder / "program.json").read_text())
    return await Interpreter(folder).results(program)


run(main)
