"""What the daemon makes of a collector's answers."""

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from chidorid.telemetry import settings
from chidorid.telemetry.otlp import Answer, HttpExporter, Verdict
from support.box import until
from support.collector import Collector


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_span_that_the_collector_rejects_is_the_only_one_lost(box, protocol):
    collector = Collector()
    try:
        collector.refusal = lambda request: 400 if b"step bad" in request.SerializeToString() else None
        box.env |= collector.env(protocol)
        box.agent("""
            async def main():
                for name in ("a", "b", "bad", "c", "d"):
                    await chidori.step(name, int)
        """)
        box.ctl("run", "agent.py")
        until(lambda: len(collector.spans) == 5)
        assert [span.name for span in collector.spans[:4]] == ["step a", "step b", "step c", "step d"]
        assert "rejected spans" in box.log()
    finally:
        collector.close()


PARTLY = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()


@pytest.mark.parametrize(
    ("status", "body", "headers", "expected"),
    [
        (200, PARTLY, {}, Answer(Verdict.ACCEPTED, "HTTP 200", rejected_spans=2)),
        (200, b"{}", {}, Answer(Verdict.ACCEPTED, "HTTP 200")),
        (429, b"", {"retry_after": 30}, Answer(Verdict.RETRY, "HTTP 429", retry_after_s=30)),
        (401, b"", {}, Answer(Verdict.REFUSED, "HTTP 401")),
    ],
)
def test_an_answer_is_read_as_the_specification_says(site, status, body, headers, expected):
    site.pages["/v1/traces"] = lambda page: page.reply(body, status, **headers)
    environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": site.url, "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    assert HttpExporter(settings.collector(environ, "traces")).export([]) == expected
    assert site.visits[0].headers["content-encoding"] == "gzip"
