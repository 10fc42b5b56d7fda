"""The standard `OTEL_*` variables."""

import os
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

Signal = Literal["traces", "metrics"]

_EXPORTERS = {"traces": ("trace_exporter", "OTLPSpanExporter"), "metrics": ("metric_exporter", "OTLPMetricExporter")}


def is_on(environ: Mapping[str, str], signal: Signal) -> bool:
    chosen = environ.get(f"OTEL_{signal.upper()}_EXPORTER", "")
    is_off = environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or (chosen and "otlp" not in chosen)
    return not is_off and bool(chosen or _setting(environ, signal, "ENDPOINT"))


def has_content(environ: Mapping[str, str]) -> bool:
    return environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() not in (
        "",
        "false",
        "no_content",
    )


def exporter(environ: Mapping[str, str], signal: Signal) -> Any:
    endpoint = _setting(environ, signal, "ENDPOINT")
    protocol = _setting(environ, signal, "PROTOCOL") or ("grpc" if endpoint.rstrip("/").endswith(":4317") else "http")
    if endpoint and protocol != "grpc" and not environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"):
        endpoint = f"{endpoint.rstrip('/')}/v1/{signal}"
    module, name = _EXPORTERS[signal]
    kind = getattr(
        import_module(f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}.{module}"), name
    )
    headers, timeout_s = _headers(environ, signal), None
    if _setting(environ, signal, "ENDPOINT") != _setting(os.environ, signal, "ENDPOINT"):
        # The exporter adds the daemon's own headers, which are the keys to another collector.
        headers = dict.fromkeys(_headers(os.environ, signal), "") | headers
    with suppress(ValueError):  # The exporter would look only in the daemon's own variables.
        timeout_s = float(_setting(environ, signal, "TIMEOUT"))
    return kind(endpoint=endpoint or None, headers=headers, timeout=timeout_s)


def resource(environ: Mapping[str, str]) -> Any:
    from opentelemetry.sdk.resources import Resource

    is_named = "service.name=" in environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    name = environ.get("OTEL_SERVICE_NAME") or ("" if is_named else "chidorid")
    return Resource.create({"service.name": name} if name else {})


def _headers(environ: Mapping[str, str], signal: Signal) -> dict[str, str]:
    from opentelemetry.util.re import parse_env_headers

    return dict(parse_env_headers(_setting(environ, signal, "HEADERS"), liberal=True))


def _setting(environ: Mapping[str, str], signal: Signal, name: str) -> str:
    return environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
