"""Each provider's URL, API and key, read from the config and the environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from chidori_journal.errors import Invalid
from chidorid.config import ProviderConfig
from chidorid.providers.formats.anthropic import AnthropicFormat
from chidorid.providers.formats.base import WireFormat
from chidorid.providers.formats.chat_completions import ChatCompletionsFormat
from chidorid.providers.formats.responses import ResponsesFormat, needs_chat_completions
from chidorid.providers.messages import Request

_OLLAMA_PORT = 11434
_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com")


@dataclass(frozen=True, slots=True)
class _Defaults:
    base_url: str = ""
    # Of several variables, the first that is set wins.
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    needs_key: bool = True


_BUILT_IN = {
    "openai": _Defaults("https://api.openai.com/v1", ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",)),
    "anthropic": _Defaults("https://api.anthropic.com", ("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",)),
    "openrouter": _Defaults("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), ("OPENROUTER_BASE_URL",)),
    "gemini": _Defaults(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GEMINI_BASE_URL",),
    ),
    "deepseek": _Defaults("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), ("DEEPSEEK_BASE_URL",)),
    "ollama": _Defaults(
        f"http://127.0.0.1:{_OLLAMA_PORT}/v1", ("OLLAMA_API_KEY",), ("OLLAMA_BASE_URL", "OLLAMA_HOST"), needs_key=False
    ),
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The settings of one provider, with the defaults of a built-in provider filled in."""

    name: str
    base_url: str
    url_setting: str  # the variable, or the key of the config, that sets the URL
    key: str = field(repr=False)
    key_variable: str
    config: ProviderConfig
    is_set_up: bool  # True if the config or the environment mentions this provider.

    @property
    def api(self) -> str:
        """The family of its API, `openai` or `anthropic`. The gateway forwards only requests of the same family."""
        return "anthropic" if (self.config.api or self.name) == "anthropic" else "openai"

    @property
    def is_usable(self) -> bool:
        """Whether it has a key, or needs none. A self-hosted server needs one only if the config names a variable."""
        is_hosted = any(self.base_url == each.base_url and each.needs_key for each in _BUILT_IN.values())
        has_key = bool(self.key) or "authorization" in map(str.lower, self.config.headers)
        return has_key or not (is_hosted or self.config.api_key_env)

    @property
    def wanted_variables(self) -> list[str]:
        """The variables that would change this endpoint if they were set."""
        defaults = _BUILT_IN.get(self.name, _Defaults())
        key_variables = [self.config.api_key_env] if self.config.api_key_env else defaults.key_variables
        is_url_set = self.config.base_url or self.base_url != defaults.base_url
        return [*([] if self.key else key_variables), *([] if is_url_set else defaults.url_variables)]

    @property
    def known_urls(self) -> list[SplitResult]:
        """The URLs at which a program may look for this provider. One on this host counts only if it was set up."""
        defaults = _BUILT_IN.get(self.name, _Defaults())
        urls = (self.base_url if self.is_set_up else "", defaults.base_url if defaults.needs_key else "")
        return [urlsplit(url) for url in urls if _is_http_url(url)]

    def check_url(self) -> None:
        if not _is_http_url(self.base_url):
            raise Invalid(f"{self.url_setting} must be a URL that starts with http:// or https://")

    def wire(self, model: str = "", request: Request | None = None) -> WireFormat:
        """Return the wire format for this request, or the endpoint's default format if no request is given."""
        if self.api == "anthropic":
            return AnthropicFormat(is_pinned="anthropic-version" not in map(str.lower, self.config.headers))
        host = urlsplit(self.base_url).hostname or ""
        is_openai = f".{host}".endswith(".api.openai.com")  # OpenAI's regional hosts are subdomains.
        prefers_responses = is_openai and not self.config.api
        if self.config.api == "openai-responses" or (
            prefers_responses and not (request and needs_chat_completions(model, request))
        ):
            return ResponsesFormat()
        return ChatCompletionsFormat(uses_max_completion_tokens=is_openai or host.endswith(_AZURE_DOMAINS))


def endpoints_of(configs: Mapping[str, ProviderConfig], environ: Mapping[str, str]) -> dict[str, Endpoint]:
    """Return the built-in and the configured providers by name. Raise `Invalid` for a malformed URL."""
    endpoints = {name: _endpoint(name, configs.get(name), environ) for name in (*_BUILT_IN, *configs)}
    for name, config in configs.items():
        if name not in _BUILT_IN and not config.base_url:
            built_in = ", ".join(_BUILT_IN)
            raise Invalid(f"providers.{name}.base_url is needed, since {name!r} is not built in; these are: {built_in}")
    # The other providers' variables may be meant for another program, so they are checked only when used.
    for name in ("openai", "anthropic", *configs):
        endpoints[name].check_url()
    return endpoints


def _endpoint(name: str, configured: ProviderConfig | None, environ: Mapping[str, str]) -> Endpoint:
    config, defaults = configured or ProviderConfig(), _BUILT_IN.get(name, _Defaults())
    key_variable = config.api_key_env or _first_set(defaults.key_variables, environ)
    key = config.api_key.get_secret_value() if config.api_key else environ.get(key_variable, "")
    url_variable = "" if config.base_url else _first_set(defaults.url_variables, environ)
    url = environ.get(url_variable, "")
    if url and name == "ollama":
        url = _ollama_url(url)
    return Endpoint(
        name,
        (config.base_url or url or defaults.base_url).rstrip("/"),
        url_variable or f"providers.{name}.base_url",
        key.strip(),
        key_variable,
        config,
        is_set_up=bool(configured or key or url),
    )


def _first_set(variables: tuple[str, ...], environ: Mapping[str, str]) -> str:
    """Return the first variable that has a value. If none has, return the first of all, for errors to name."""
    return next((name for name in variables if environ.get(name)), variables[0] if variables else "")


def _ollama_url(address: str) -> str:
    """Turn the value of OLLAMA_HOST into a base URL. It may lack the scheme, the host or the port."""
    url = address.strip().rstrip("/")
    if "://" not in url:
        host, slash, path = url.partition("/")
        port = "" if ":" in host.rpartition("]")[2] else f":{_OLLAMA_PORT}"
        url = f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{port}{slash}{path}"
    # The same variable tells the server where to listen, and 0.0.0.0 is not an address to connect to.
    url = url.replace("://0.0.0.0", "://127.0.0.1")
    return url.removesuffix("/v1") + "/v1"


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
