"""Exporting one batch of spans, and reading the collector's answer as the OTLP specification says.

The OpenTelemetry SDK's exporters report only whether an export failed. That cannot tell a collector that is down, for
which spans must wait, from one that will never accept them.
"""

import email.utils
import gzip
import ssl
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import httpx2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.sdk.trace import ReadableSpan

from chidorid.telemetry.settings import Collector


class Verdict(Enum):
    """What to do with a batch after an attempt to export it."""

    ACCEPTED = auto()  # Some spans may have been rejected, and those must not be sent again.
    RETRY = auto()
    BAD_BATCH = auto()  # The request is too large or has a bad span. A part of it may be accepted.
    REFUSED = auto()  # Sending any of it again would not help.


@dataclass(frozen=True, slots=True)
class Answer:
    """The result of one attempt to export a batch."""

    verdict: Verdict
    status: str  # never the collector's own message, which may quote a run's values
    rejected_spans: int = 0
    retry_after_s: float = 0


_HTTP_VERDICTS = dict.fromkeys((429, 502, 503, 504), Verdict.RETRY) | dict.fromkeys((400, 413), Verdict.BAD_BATCH)
_GRPC_RETRIED = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_GRPC_VERDICTS = dict.fromkeys(_GRPC_RETRIED, Verdict.RETRY) | {
    "INVALID_ARGUMENT": Verdict.BAD_BATCH,
    "RESOURCE_EXHAUSTED": Verdict.BAD_BATCH,
}


class HttpExporter:
    """Exports spans over OTLP/HTTP. `export` blocks, and makes one attempt."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    @cached_property
    def _client(self) -> httpx2.Client:
        collector = self._collector
        tls = ssl.create_default_context(cafile=collector.certificate) if collector.certificate else None
        tls = tls or httpx2.create_ssl_context()
        if collector.client_certificate:
            tls.load_cert_chain(collector.client_certificate, collector.client_key or None)
        # As the SDK's exporter of metrics does, this ignores proxies.
        return httpx2.Client(verify=tls, timeout=collector.timeout_s, follow_redirects=True, trust_env=False)

    def export(self, spans: Sequence[ReadableSpan]) -> Answer:
        collector, body = self._collector, encode_spans(spans).SerializeToString()
        headers = {**collector.headers, "content-type": "application/x-protobuf"}
        if collector.compression in ("gzip", "deflate"):
            body = gzip.compress(body) if collector.compression == "gzip" else zlib.compress(body)
            headers["content-encoding"] = collector.compression
        try:
            response = self._client.post(
                collector.url or "http://localhost:4318/v1/traces", content=body, headers=headers
            )
        except httpx2.HTTPError as error:
            return Answer(Verdict.RETRY, type(error).__name__)
        status = f"HTTP {response.status_code}"
        if not response.is_success:
            verdict = _HTTP_VERDICTS.get(response.status_code, Verdict.REFUSED)
            return Answer(verdict, status, retry_after_s=_seconds(response.headers.get("retry-after", "")))
        with suppress(DecodeError):  # Some collectors answer in JSON.
            rejected = ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans
            return Answer(Verdict.ACCEPTED, status, rejected)
        return Answer(Verdict.ACCEPTED, status)


class GrpcExporter:
    """Exports spans over OTLP/gRPC. `export` blocks, and makes one attempt."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    @cached_property
    def _channel(self) -> grpc.Channel:
        collector = self._collector
        endpoint = collector.url or "http://localhost:4317"
        url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        compressions = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
        compression = compressions.get(collector.compression)
        options = [("grpc.max_reconnect_backoff_ms", 5000)]  # By default it may take two minutes to notice a recovery.
        if url.scheme == "http" or (collector.is_insecure and not url.scheme):
            return grpc.insecure_channel(url.netloc, options, compression)
        files = (collector.certificate, collector.client_key, collector.client_certificate)
        credentials = grpc.ssl_channel_credentials(*(Path(name).read_bytes() if name else None for name in files))
        return grpc.secure_channel(url.netloc, credentials, options, compression)

    def export(self, spans: Sequence[ReadableSpan]) -> Answer:
        stub = TraceServiceStub(self._channel)  # type: ignore[no-untyped-call]
        collector = self._collector
        try:
            response = stub.Export(encode_spans(spans), collector.timeout_s, tuple(collector.headers.items()))
        except grpc.RpcError as error:
            code, delay_s = error.code().name, _retry_delay_s(error)
            can_recover = code == "RESOURCE_EXHAUSTED" and delay_s is not None
            verdict = Verdict.RETRY if can_recover else _GRPC_VERDICTS.get(code, Verdict.REFUSED)
            return Answer(verdict, code, retry_after_s=delay_s or 0)
        return Answer(Verdict.ACCEPTED, "OK", response.partial_success.rejected_spans)


def _retry_delay_s(error: grpc.RpcError) -> float | None:
    metadata: Any = error.trailing_metadata() or ()
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(dict(metadata).get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(info := error_details_pb2.RetryInfo()):
                return float(info.retry_delay.ToTimedelta().total_seconds())
    return None


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
