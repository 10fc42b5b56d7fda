"""The daemon's TOML config. docs/configuration.md describes each key."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, SecretStr

from chidori_journal.errors import Invalid
from chidori_journal.values import Limits
from chidorid.validation import Shape

_DEFAULTS = Limits()

Secret = Annotated[SecretStr, Field(strict=False)]


class LimitsConfig(Shape):
    value_bytes: int = Field(default=_DEFAULTS.value_bytes, ge=1024, le=2**30)
    nesting: int = Field(default=_DEFAULTS.nesting, ge=10, le=250)  # orjson writes 254 levels
    open_calls: int = Field(default=_DEFAULTS.open_calls, ge=1, le=10**6)
    branch_variants: int = Field(default=16, ge=1, le=1000)
    branch_width: int = Field(default=10_000, ge=1, le=10**9)

    def as_limits(self) -> Limits:
        return Limits(self.value_bytes, self.nesting, self.open_calls)


class RunsConfig(Shape):
    lease_ttl_s: float = Field(default=30.0, ge=0.5, le=86_400)
    replay_grace_s: PositiveFloat = 10.0
    park_after_s: NonNegativeFloat = 10.0
    drain_s: NonNegativeFloat = 30.0


class ProviderConfig(Shape):
    api: Literal["openai", "anthropic"] | None = None
    base_url: str = ""
    api_key: Secret | None = None
    api_key_env: str = ""
    headers: dict[str, Secret] = Field(default_factory=dict)
    timeout_s: PositiveFloat = 600.0
    max_attempts: PositiveInt = 4


class Price(Shape):
    """US dollars for a million tokens. Cache prices default to the input price."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Config(Shape):
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    runs: RunsConfig = Field(default_factory=RunsConfig)
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    runners: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)


def load_config(path: Path) -> Config:
    try:
        return Config.check(tomllib.loads(path.read_text(encoding="utf-8-sig")), "")
    except OSError as error:
        raise Invalid(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, Invalid) as error:
        raise Invalid(f"{path}: {error}; see docs/configuration.md") from None
