"""The daemon's TOML config. docs/configuration.md describes each key."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from chidori_common import quantities
from chidori_journal.errors import Invalid
from chidori_journal.model.values import Limits
from chidori_proto.discovery import is_loopback
from chidorid.toml_lines import line_of_setting
from chidorid.validation import Shape

_DEFAULTS = Limits()
_HIGHEST_PORT = 65_535
_HOST_AND_PORT = r"^(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}$"

_SECTIONS_THAT_NEED_A_RESTART = ("tcp", "http", "store", "mirror", "mcp")

Secret = Annotated[SecretStr, Field(strict=False)]
AbsolutePath = Annotated[str, Field(pattern="^/")]
# These are written as text, such as "30d", "20/h" and "5 USD/day".
DurationMs = Annotated[int, PlainValidator(lambda value: quantities.parse_duration_ms(str(value)))]
CountRate = Annotated[quantities.Rate, PlainValidator(lambda value: quantities.parse_rate(str(value)))]
DollarRate = Annotated[quantities.Rate, PlainValidator(lambda value: quantities.parse_budget(str(value)))]


class LimitsConfig(Shape):
    """`[limits]`: the largest values, and the most calls and children, that a run may have."""

    value_bytes: int = Field(default=_DEFAULTS.value_bytes, ge=1024, le=2**30)
    nesting: int = Field(default=_DEFAULTS.nesting, ge=10, le=250)  # orjson can write 254 levels at most.
    open_calls: int = Field(default=_DEFAULTS.open_calls, ge=1, le=10**6)
    branch_variants: int = Field(default=16, ge=1, le=1000)
    depth: int = Field(default=8, ge=1, le=12)  # A child's id grows with its depth, and must fit in a store key.
    actors: PositiveInt = 128
    mailbox: PositiveInt = 10_000
    branch_width: int = Field(default=10_000, ge=1, le=10**9)

    @property
    def reply_bytes(self) -> int:
        """The most that is read of one reply of a provider or an MCP server. Its framing makes it exceed its value."""
        return 2 * max(self.value_bytes, _DEFAULTS.value_bytes)

    def as_limits(self) -> Limits:
        return Limits(self.value_bytes, self.nesting, self.open_calls)


class RunsConfig(Shape):
    """`[runs]`: timeouts, the bounds on warm runs and on stored output, and the variables that runs may be given."""

    lease_ttl_s: float = Field(default=30.0, ge=0.5, le=86_400)
    replay_grace_s: PositiveFloat = 10.0
    park_after_s: NonNegativeFloat = 10.0
    warm_s: NonNegativeFloat = 300.0
    warm_runs: NonNegativeInt = 1000
    warm_mb: NonNegativeInt = 1024
    cleanup_s: PositiveFloat = 30.0
    drain_s: NonNegativeFloat = 30.0
    stored_output_kb: int = Field(default=1024, ge=0, le=16_384)
    env: list[Annotated[str, Field(pattern=r"^[^=\x00]+$")]] | None = None


class QueueConfig(Shape):
    """`[queues.NAME]`: how many runs of a queue may run at once, in all and for each key."""

    concurrency: PositiveInt | None = None
    per_key: PositiveInt | None = None
    when_busy: Literal["wait", "reject", "replace"] = "wait"
    starts_per_key: CountRate | None = None
    budget_per_key: DollarRate | None = None
    max_depth: int = Field(default=100_000, ge=1, le=10**7)

    @field_validator("when_busy")
    @classmethod
    def _has_a_run_to_replace(cls, value: str, info: ValidationInfo) -> str:
        if value == "replace" and info.data.get("per_key", 1) is None:
            raise ValueError('"replace" cancels the older run of a key, so the queue needs per_key too')
        return value


class _NamedTable(Shape):
    """A table that is named after a host or a model. TOML splits such a name at its dots, unless it is in quotes."""

    @model_validator(mode="before")
    @classmethod
    def _name_is_whole(cls, table: Any) -> Any:
        inner = (key for key, value in table.items() if isinstance(value, dict)) if isinstance(table, dict) else ()
        if (unknown := next((key for key in inner if key not in cls.model_fields), None)) is not None:
            raise ValueError(f'unknown table {unknown!r} in it; put a name that has dots in quotes, as in "a.b"')
        return table


class HostLimits(_NamedTable):
    """`[hosts.NAME]`: how many HTTP requests all runs together may send to a host."""

    max_concurrent: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None


class ModelLimits(HostLimits):
    """`[providers.NAME.models.MODEL]`: how much all runs together may ask of a model. A provider takes these too."""

    tokens_per_minute: PositiveInt | None = None


def split_host(address: str) -> tuple[str, int]:
    """Return the host, or the pattern of hosts, and the port in the name of a `[hosts]` table. Port 0 means any."""
    found = re.fullmatch(
        r"(?:((?:\*\.)?[\w-]+(?:\.[\w-]+)*)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?", address.lower(), re.ASCII
    )
    if found is None or int(found[3] or 0) > _HIGHEST_PORT:
        raise ValueError(
            'name a host as "api.example.com", "*.example.com" or "localhost:8080", with no scheme or path'
        )
    return found[1] or found[2], int(found[3] or 0)


def _valid_host(address: str) -> str:
    split_host(address)
    return address


class ProviderConfig(ModelLimits):
    """`[providers.NAME]`: a model provider, or changes to a built-in one."""

    api: Literal["openai", "openai-responses", "anthropic"] | None = None
    base_url: str = ""
    api_key: Secret | None = None
    api_key_env: str = ""
    headers: dict[str, Secret] = Field(default_factory=dict)
    timeout_s: PositiveFloat = 600.0
    max_attempts: PositiveInt = 4
    models: dict[str, ModelLimits] = Field(default_factory=dict)


class Price(_NamedTable):
    """`[prices.MODEL]`: US dollars for a million tokens. Cache prices default to the input price."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class PolicyConfig(Shape):
    """`[policy]`: the operator's limits, which no run can exceed."""

    ceiling: str = "trusted"  # a profile, or the path of a policy file
    budget_usd: NonNegativeFloat | None = None
    max_calls: NonNegativeInt | None = None


class SandboxConfig(Shape):
    """`[sandbox]`: how launched agents are isolated, and the resources that each may use."""

    backend: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    required: bool = False
    read: list[AbsolutePath] = Field(default_factory=list)
    write: list[AbsolutePath] = Field(default_factory=list)
    memory_mb: PositiveInt = 4096
    scratch_mb: PositiveInt = 1024
    workspace_mb: PositiveInt = 4096
    output_mb: PositiveInt = 256
    processes: PositiveInt = 256
    cpu_s: PositiveFloat = 3600
    deadline_s: PositiveFloat = 86_400


class SecretConfig(Shape):
    """`[secrets.NAME]`: a secret that the daemon adds to HTTP requests for the listed hosts."""

    hosts: list[str] = Field(min_length=1)
    value: Secret | None = None
    env: str = ""
    file: str = ""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.value, self.env, self.file))) != 1:
            raise ValueError("give exactly one of value, env and file")
        return self


class McpConfig(Shape):
    """`[mcp.NAME]`: an MCP server, which is either a command to start or a URL."""

    command: list[str] = Field(default_factory=list)
    env: dict[str, Secret] = Field(default_factory=dict)
    env_names: list[str] = Field(default_factory=list)
    url: str = ""
    headers: dict[str, Secret] = Field(default_factory=dict)
    timeout_s: PositiveFloat = 60
    idempotent: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self


class StoreConfig(Shape):
    """`[store]`: a PostgreSQL database as the store, which this daemon may share with others."""

    url: Secret | None = None
    url_env: str = ""
    lease_s: float = Field(default=10.0, ge=1, le=3600)
    outage_s: PositiveFloat = 60.0

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("give either url or url_env")
        if not re.fullmatch(r"[\w.-]*", self.url_env):  # A later error would quote it, with any password.
            raise ValueError("url_env is the name of a variable; write the URL itself as url")
        return self


class MirrorConfig(Shape):
    """`[mirror]`: where a continuous copy of the store is kept."""

    url: str = Field(pattern=r"^(/|[a-z0-9]+://)")
    endpoint: str = ""
    interval_s: PositiveFloat = 1


class RetentionConfig(Shape):
    """`[retention]`: for how long a run is kept after it has finished with each status. Unset means for ever."""

    completed: DurationMs | None = None
    failed: DurationMs | None = None
    cancelled: DurationMs | None = None


EventName = Literal[
    "approval", "question", "in_doubt", "budget", "suspended", "diverged", "failed", "completed", "cancelled"
]
_EVENTS_THAT_NEED_A_PERSON: tuple[EventName, ...] = (
    "approval",
    "question",
    "in_doubt",
    "budget",
    "suspended",
    "diverged",
    "failed",
)


def _http_url(text: str) -> str:
    """The error does not quote the URL, which may hold a secret."""
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", text):
            return text
    raise ValueError("give a URL that starts with https:// or http://")


class NotifyConfig(Shape):
    """`[[notify]]`: a URL that is told of events. With no secret of its own, it gets that in `webhook.secret`."""

    url: Annotated[str, AfterValidator(_http_url)]
    on: list[EventName] = Field(default_factory=lambda: list(_EVENTS_THAT_NEED_A_PERSON), min_length=1)
    secret: Secret | None = None
    secret_env: str = ""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if self.secret and self.secret_env:
            raise ValueError("give secret or secret_env, not both")
        return self


class TcpConfig(Shape):
    """`[tcp]`: an address at which to serve clients, besides the Unix socket."""

    listen: str = Field(pattern=_HOST_AND_PORT)
    advertise: str = Field(default="", pattern=f"^$|{_HOST_AND_PORT}")  # Daemons that share the store connect here.
    cert: str = ""
    key: str = ""


def _origin(text: str) -> str:
    """Return an origin as a browser would send it."""
    found = re.fullmatch(r"(https?)://(\[[0-9a-f:.]+\]|[a-z0-9.-]+)(:\d{1,5})?/?", text.lower())
    if found is None:
        raise ValueError('give a scheme and a host, with no path or wildcard, as in "https://app.example.com"')
    port = "" if (found[1], found[3]) in (("http", ":80"), ("https", ":443")) else found[3] or ""
    return f"{found[1]}://{found[2]}{port}"


class HttpConfig(Shape):
    """`[http]`: where the HTTP API and the console are served, to whom, and within what limits."""

    listen: str = Field(default="127.0.0.1:0", pattern=_HOST_AND_PORT)
    cert: str = ""
    key: str = ""
    behind_proxy: bool = False
    url: Annotated[str, AfterValidator(lambda text: text and _origin(text))] = ""
    allowed_origins: list[Annotated[str, AfterValidator(_origin)]] = Field(default_factory=list)
    body_mb: int = Field(default=8, ge=1, le=1024)
    requests_per_second: float = Field(default=500, ge=0.1, le=10**6)
    max_connections: int = Field(default=4096, ge=1, le=10**6)

    @model_validator(mode="after")
    def _keeps_tokens_private(self) -> Self:
        host, _, port = self.listen.rpartition(":")
        if int(port) > _HIGHEST_PORT:
            raise ValueError(f"the port in listen is over {_HIGHEST_PORT}")
        if bool(self.cert) != bool(self.key):
            raise ValueError("give both cert and key, or neither")
        if not (is_loopback(host) or self.cert or self.behind_proxy):
            raise ValueError(
                f"listen = {self.listen!r} needs TLS, or tokens would travel in the clear; "
                "set cert and key, or behind_proxy = true if a proxy in front of the daemon has the TLS"
            )
        return self


class Config(Shape):
    """The whole config file. Every key has a default, and an unknown key is an error."""

    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    secrets: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([-_][A-Za-z0-9]+)*$")], SecretConfig] = Field(
        default_factory=dict
    )
    mcp: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], McpConfig] = Field(default_factory=dict)
    store: StoreConfig | None = None
    mirror: MirrorConfig | None = None
    retention: RetentionConfig = Field(default_factory=RetentionConfig)
    notify: list[NotifyConfig] = Field(default_factory=list)
    tcp: TcpConfig | None = None
    http: HttpConfig | None = None
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    runs: RunsConfig = Field(default_factory=RunsConfig)
    queues: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], QueueConfig] = Field(default_factory=dict)
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    hosts: dict[Annotated[str, AfterValidator(_valid_host)], HostLimits] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    runners: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    paths: dict[AbsolutePath, AbsolutePath] = Field(default_factory=dict)
    _path: Path | None = PrivateAttr(default=None)
    _text: str = PrivateAttr(default="")

    @field_validator("notify", mode="before")
    @classmethod
    def _is_array_of_tables(cls, value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError("write [[notify]] with two brackets, once for each URL")
        return value

    @field_validator("mirror")
    @classmethod
    def _mirrors_a_local_store(cls, value: MirrorConfig | None, info: ValidationInfo) -> MirrorConfig | None:
        if value and info.data.get("store"):
            raise ValueError("a store in PostgreSQL has no mirror; use the database's replication, and backups")
        return value

    def changes_that_need_a_restart(self, running: "Config") -> list[str]:
        """Name the sections in which this config differs from the running one, and that a reload cannot apply."""
        return [name for name in _SECTIONS_THAT_NEED_A_RESTART if getattr(self, name) != getattr(running, name)]

    def with_sections_of(self, first: "Config") -> "Config":
        """Return this config, with those sections of `first` that only a restart can change."""
        return self.model_copy(update={name: getattr(first, name) for name in _SECTIONS_THAT_NEED_A_RESTART})

    @property
    def path(self) -> Path | None:
        return self._path

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Add the file and the line to an `Invalid` from this block, if its message begins with a setting's name."""
        try:
            yield
        except Invalid as error:
            if self._path and (located := _with_line(error, self._path, self._text)):
                raise located from None
            raise

    def beside(self, name: str) -> Path:
        """Resolve a path from the config, relative to the config file's folder and with variables expanded."""
        return (self._path.parent if self._path else Path()) / os.path.expandvars(name)

    def read(self, name: str, setting: str) -> bytes:
        """Return the contents of the file that `setting` names, or raise `Invalid`."""
        try:
            return self.beside(name).read_bytes()
        except OSError as error:
            raise Invalid(f"{setting}: cannot read {self.beside(name)}: {error.strerror}") from None
        except ValueError:
            raise Invalid(f"{setting}: a path cannot have a NUL character") from None


def load_config(path: Path) -> Config:
    """Read and check a config file. Raises `Invalid` with the line and the cause of the first problem."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise Invalid(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:  # A huge number or a deep list gives no `TOMLDecodeError`.
        found = re.search(r"at line (\d+)", str(error))
        line = found[1] if found else len(text.rstrip().split("\n"))
        raise Invalid(f"{path}:{line}: {error}; see docs/configuration.md") from None
    try:
        config = Config.check(document, "")
    except Invalid as error:
        raise _with_line(error, path, text) or Invalid(f"{path}: {error}; see docs/configuration.md") from None
    config._path, config._text = path.absolute(), text
    return config


def _with_line(error: Invalid, path: Path, text: str) -> Invalid | None:
    line = line_of_setting(text, str(error))
    return Invalid(f"{path}:{line}: {error}; see docs/configuration.md") if line else None
