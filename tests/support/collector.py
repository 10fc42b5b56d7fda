"""An OpenTelemetry collector on loopback, over both of OTLP's transports."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


def attributes(holder):
    """Return the attributes of a span or a data point as a plain dict."""
    values = {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}
    return {
        key: [v.string_value for v in each.values] if hasattr(each, "values") else each for key, each in values.items()
    }


class Post(BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server.collector, self.rfile.read(int(self.headers["content-length"]))
        collector.asked.set()
        collector.is_answering.wait()
        if len(body) > collector.max_bytes:
            self.send_error(413)
            return
        if self.path == "/v1/traces" and collector.is_up:
            request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
            if status := collector.refusal(request):
                self.send_error(status)
                return
        if is_up := collector.is_up:
            collector.headers = self.headers
            if self.path == "/v1/traces":
                collector.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body), None)
            else:
                (scope,) = ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics
                collector.metrics |= {metric.name: metric for metric in scope.metrics}
        self.send_response(200 if is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Keeps the spans and metrics that it receives. A test sets its attributes to make it slow, down or strict."""

    def __init__(self):
        self.spans, self.metrics, self.received, self.is_up = [], {}, b"", True
        self.asked, self.is_answering = threading.Event(), threading.Event()
        self.is_answering.set()
        self.max_bytes = 2**22
        # A test's function may return an HTTP status to refuse a request. Over gRPC that becomes INVALID_ARGUMENT.
        self.refusal = lambda request: None
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Post)
        self._http.collector = self
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {"http/protobuf": self._http.server_port, "grpc": self._grpc.add_insecure_port("127.0.0.1:0")}
        self._grpc.start()

    def env(self, protocol="http/protobuf"):
        endpoint = f"http://127.0.0.1:{self._ports[protocol]}"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def Export(self, request, context):
        if context and self.refusal(request):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a bad span")
        self.received += request.SerializeToString()
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                attributes=attributes(span),
                events=[event.name for event in span.events],
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        return trace_service_pb2.ExportTraceServiceResponse()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=""):
        """Return the spans under a parent in the order in which they ended, each as a name or as {name: children}."""
        spans = ((span.name, self.tree(span.id)) for span in self.spans if span.parent == parent)
        return [{name: children} if children else name for name, children in spans]

    def close(self):
        self.is_answering.set()
        self._grpc.stop(None)
        self._http.shutdown()
        self._http.server_close()
