"""A real model through all three wire formats. Opt in with `make test-real-model`; see docs/development.md."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(600)]
every_provider = pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "ollama"])


@pytest.fixture
def box(box):
    url = os.environ.get("LLAMA_SERVER_URL")
    assert url, "start llama-server, and set LLAMA_SERVER_URL to its address"
    box.env |= {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "OLLAMA_HOST": url}
    box.configure(f"""
        providers.responses = {{ api = "openai-responses", base_url = "{url}/v1" }}
        providers.anthropic.headers = {{ anthropic-version = "2023-06-01" }}  # This version has `temperature`.
    """)
    return box


@every_provider
def test_the_example_agent_reviews_a_document(box, api):
    box.write(
        "policy.md", "# Refunds\nYou may return a product within 30 days.\n# Delivery\nWe ship within two days.\n"
    )
    box.ctl(
        "run", ROOT / "examples/review/agent.py", "--id", "r", "--model", f"{api}:local", "-i", "path=policy.md", code=4
    )
    box.ctl("answer", "r", "yes")
    result = box.json("wait", "r")
    assert result["output"] == {"sections": 2, "saved": "review.md"}
    assert result["models"][0]["requests"] == 2 and result["token_usage"]["output_tokens"] > 0
    assert result["cost_usd"] is None
    assert "- **Refunds**: " in box.ctl("files", box.json("ls")["run_id"], "review.md").stdout


@every_provider
def test_streamed_and_unstreamed_replies_agree_and_replay(box, api):
    box.agent("""
        async def main(input):
            question, options = "What is the capital of France?", {"temperature": 0, "max_tokens": 12}
            whole = await chidori.respond(question, **options)
            stream = chidori.stream(question, **options)
            deltas = [delta.text async for delta in stream]
            await chidori.input("Go?", details=deltas)
            return [whole.text, stream.response.text, deltas, stream.response.usage.output_tokens]
    """)
    box.ctl("run", "agent.py", "--id", "r", "--model", f"{api}:local", code=4)
    box.ctl("answer", "r", "yes")
    result = box.json("wait", "r")
    whole, streamed, deltas, output_tokens = result["output"]
    assert "Paris" in whole and "Paris" in streamed
    assert "".join(deltas) == streamed and len(deltas) > 1 and output_tokens > 1
    assert (result["replayed_calls"], result["models"][0]["requests"]) == (3, 2)


@every_provider
def test_the_server_takes_a_conversation_with_a_tool_call(box, api):
    box.agent("""
        async def main(input):
            tool = {"name": "weather", "description": "The weather.", "input_schema": {"type": "object"}}
            messages = [{"role": "user", "content": "Say hello."}]
            first = await chidori.respond(messages, temperature=0, max_tokens=16)
            call = {"type": "tool_call", "id": "call_1", "name": "weather", "input": {"city": "Oslo"}}
            messages += [
                first.message,
                {"role": "user", "content": "What is the weather in Oslo?"},
                {"role": "assistant", "content": [call]},
                {"role": "user", "content": [{"type": "tool_result", "id": "call_1", "content": "cold"}]},
            ]
            second = await chidori.respond(messages, tools=[tool], system="Be brief.", temperature=0, max_tokens=16)
            cut = await chidori.respond("Write a long story.", temperature=0, max_tokens=16)
            return [second.text, cut.stop_reason]
    """)
    text, stop_reason = box.json("run", "agent.py", "--model", f"{api}:local")["output"]
    assert text
    assert stop_reason == "max_tokens" or api == "responses"  # There, llama.cpp calls every reply completed.


SCRIPTS = {
    "openai": """
        from openai import OpenAI
        ask = {"model": "local", "temperature": 0, "input": "What is the capital of France?", "max_output_tokens": 12}
        print(OpenAI().responses.create(**ask).output_text)
        messages = [{"role": "user", "content": ask["input"]}]
        create = OpenAI().chat.completions.create
        for chunk in create(model="local", messages=messages, max_tokens=12, temperature=0, stream=True):
            print(chunk.choices and chunk.choices[0].delta.content or "", end="")
    """,
    "anthropic": """
        from anthropic import Anthropic
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        ask = {"model": "local", "messages": messages, "max_tokens": 12, "extra_body": {"temperature": 0}}
        print(Anthropic().messages.create(**ask).content[0].text)
        with Anthropic().messages.stream(**ask) as stream:
            print("".join(stream.text_stream))
    """,
}


@pytest.mark.parametrize("api", SCRIPTS)
def test_a_plain_script_goes_through_the_gateway_and_verifies(box, api):
    box.write("script.py", SCRIPTS[api])
    run = box.json("run", "script.py", "--id", "r")
    assert run["output"].count("Paris") == 2 and run["token_usage"]["output_tokens"] > 0
    box.ctl("verify", "script.py", "r")
