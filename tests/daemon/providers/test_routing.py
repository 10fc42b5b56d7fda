"""Which server and which API a model's name leads to. Nothing here sends a request."""

import pytest

from chidori_journal.errors import Invalid
from chidorid.config import Config, ProviderConfig
from chidorid.providers.endpoints import endpoints_of
from chidorid.providers.messages import Request
from chidorid.providers.registry import Providers


def request(**args):
    return Request.check({"messages": [{"role": "user", "content": "hi"}]} | args, "args")


def wire(model="gpt-5.4", args=None, **config):
    return endpoints_of({"openai": ProviderConfig(**config)}, {})["openai"].wire(model, request(**args or {}))


@pytest.mark.parametrize(
    ("choice", "path"),
    [
        ({}, "/responses"),
        ({"base_url": "https://eu.api.openai.com/v1"}, "/responses"),
        ({"args": {"options": {"reasoning_effort": "high"}}}, "/responses"),
        ({"base_url": "http://127.0.0.1:9/v1", "api": "openai-responses"}, "/responses"),
        ({"base_url": "http://127.0.0.1:9/v1"}, "/chat/completions"),
        ({"api": "openai"}, "/chat/completions"),
        ({"model": "gpt-4o-search-preview"}, "/chat/completions"),
        ({"args": {"options": {"seed": 1}}}, "/chat/completions"),
        ({"args": {"options": {"tools": [{"type": "function", "function": {"name": "f"}}]}}}, "/chat/completions"),
        ({"args": {"max_tokens": 1}}, "/chat/completions"),
    ],
)
def test_openais_own_host_gets_the_responses_api_unless_the_request_needs_chat_completions(choice, path):
    assert wire(**choice).path == path


def test_options_with_the_names_of_chat_completions_work_in_the_responses_api():
    options = {
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "max_completion_tokens": 50,
        "tool_choice": {"type": "function", "function": {"name": "pay"}},
    }
    body = wire().body("m", request(options=options))
    assert body["reasoning"] == {"effort": "low", "summary": "auto"} and "reasoning_effort" not in body
    assert (body["max_output_tokens"], body["tool_choice"]) == (50, {"type": "function", "name": "pay"})


def test_azure_gets_max_completion_tokens():
    body = wire(base_url="https://mine.openai.azure.com/openai/v1").body("m", request(max_tokens=5))
    assert body["max_completion_tokens"] == 5 and "max_tokens" not in body


@pytest.mark.parametrize(
    ("name", "variable", "base_url"),
    [
        ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
        ("gemini", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("gemini", "GOOGLE_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    ],
)
def test_a_hosted_provider_needs_only_its_key(name, variable, base_url):
    providers = Providers(Config(), {variable: "k"})
    assert providers.resolve(f"{name}:a/b:free", ()).provider.base_url == base_url
    assert (providers.configured(), providers.keys()[variable]) == ([name], "k")
    with pytest.raises(Invalid, match=f"needs {name.upper()}_API_KEY"):
        Providers(Config(), {}).resolve(f"{name}:m", ())
    with pytest.raises(Invalid, match=f"started without {variable}"):
        Providers(Config(), {}).resolve(f"{name}:m", [variable])


@pytest.mark.parametrize(
    ("host", "base_url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8080", "http://127.0.0.1:8080/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("gpu:1234", "http://gpu:1234/v1"),
        ("https://gpu.example/v1/", "https://gpu.example/v1"),
    ],
)
def test_ollama_is_found_as_its_own_client_finds_it(host, base_url):
    assert Providers(Config(), {"OLLAMA_HOST": host}).resolve("ollama:llama3:8b", ()).provider.base_url == base_url


def test_a_bad_variable_of_an_unused_provider_does_not_stop_the_daemon():
    providers = Providers(Config(), {"DEEPSEEK_BASE_URL": "nonsense"})
    with pytest.raises(Invalid, match="DEEPSEEK_BASE_URL must be a URL"):
        providers.resolve("deepseek:m", ())
