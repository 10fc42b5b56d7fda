"""Reading the standard `OTEL_*` variables."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Literal

Signal = Literal["traces", "metrics"]

_DEFAULT_TIMEOUT_S = 10.0


@dataclass(frozen=True, slots=True)
class Collector:
    """Where and how to send one signal, traces or metrics."""

    url: str  # empty for the protocol's default
    is_grpc: bool
    headers: dict[str, str] = field(repr=False)
    timeout_s: float
    compression: str
    is_insecure: bool
    # These three are paths.
    certificate: str
    client_certificate: str
    client_key: str


def is_on(environ: Mapping[str, str], signal: Signal) -> bool:
    chosen = environ.get(f"OTEL_{signal.upper()}_EXPORTER", "")
    is_off = environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or (chosen and "otlp" not in chosen)
    return not is_off and bool(chosen or _setting(environ, signal, "ENDPOINT"))


def has_content(environ: Mapping[str, str]) -> bool:
    """Whether spans may include prompts and results. By default they do not."""
    return environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() not in (
        "",
        "false",
        "no_content",
    )


def collector(environ: Mapping[str, str], signal: Signal) -> Collector:
    setting = partial(_setting, environ, signal)
    url = setting("ENDPOINT")
    is_grpc = setting("PROTOCOL") == "grpc" if setting("PROTOCOL") else url.rstrip("/").endswith(":4317")
    if url and not is_grpc and not environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"):
        url = f"{url.rstrip('/')}/v1/{signal}"
    timeout_s = _DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        timeout_s = float(setting("TIMEOUT")) or timeout_s
    return Collector(
        url,
        is_grpc,
        _headers(environ, signal),
        timeout_s,
        compression=setting("COMPRESSION").strip().lower(),
        is_insecure=setting("INSECURE").lower() == "true",
        certificate=setting("CERTIFICATE"),
        client_certificate=setting("CLIENT_CERTIFICATE"),
        client_key=setting("CLIENT_KEY"),
    )


def metric_exporter(environ: Mapping[str, str]) -> Any:
    target = collector(environ, "metrics")
    module = import_module(f"opentelemetry.exporter.otlp.proto.{'grpc' if target.is_grpc else 'http'}.metric_exporter")
    headers = target.headers
    if _setting(environ, "metrics", "ENDPOINT") != _setting(os.environ, "metrics", "ENDPOINT"):
        # The exporter would add the headers in `os.environ`, which may hold the keys to another collector.
        headers = dict.fromkeys(_headers(os.environ, "metrics"), "") | headers
    return module.OTLPMetricExporter(endpoint=target.url or None, headers=headers, timeout=target.timeout_s)


def resource(environ: Mapping[str, str]) -> Any:
    """Return the OpenTelemetry resource. Its service is named `chidorid` unless a variable names it."""
    from opentelemetry.sdk.resources import Resource

    is_named = "service.name=" in environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    name = environ.get("OTEL_SERVICE_NAME") or ("" if is_named else "chidorid")
    return Resource.create({"service.name": name} if name else {})


def _headers(environ: Mapping[str, str], signal: Signal) -> dict[str, str]:
    from opentelemetry.util.re import parse_env_headers

    return dict(parse_env_headers(_setting(environ, signal, "HEADERS"), liberal=True))


def _setting(environ: Mapping[str, str], signal: Signal, name: str) -> str:
    return environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
