"""An OTLP receiver on loopback, for both of the protocols."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as pb
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.harness import eventually


@dataclass(frozen=True)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    attributes: dict
    resource: dict
    failed: bool
    seconds: float


class Collector:
    def __init__(self):
        self.spans = []
        self.raw = b""
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.collector = self
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        service.add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {"http/protobuf": self._http.server_port, "grpc": self._grpc.add_insecure_port("127.0.0.1:0")}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self._grpc.start()
        return self

    def __exit__(self, *error):
        self._grpc.stop(0)
        self._http.shutdown()
        self._http.server_close()

    def env(self, protocol="http/protobuf", **more):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        } | more

    def of(self, call):
        """Waits for the span of a call."""
        return eventually(lambda: self.having("substrate.call.id", call.id))[0]

    def having(self, attribute, value):
        return [span for span in self.spans if span.attributes.get(attribute) == value]

    def trace(self, trace_id, count):
        eventually(lambda: sum(span.trace == trace_id for span in self.spans) >= count)
        return [span for span in self.spans if span.trace == trace_id]

    def Export(self, request, context):
        self.raw += request.SerializeToString()
        for batch in request.resource_spans:
            self.spans += [_read(span, batch.resource) for scope in batch.scope_spans for span in scope.spans]
        return pb.ExportTraceServiceResponse()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.collector.Export(pb.ExportTraceServiceRequest.FromString(body), None)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def _read(span, resource):
    ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
    seconds = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    return Span(*ids, span.name, _attributes(span), _attributes(resource), span.status.code == 2, seconds)


def _attributes(owner):
    return {pair.key: _value(pair.value) for pair in owner.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return list(map(_value, value.array_value.values)) if kind == "array_value" else getattr(value, kind)
