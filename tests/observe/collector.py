"""Takes OTLP on loopback, decodes it with the OpenTelemetry project's classes, and prints JSON lines.

Usage: collector.py http/protobuf|grpc PORT [CERTIFICATE KEY]
"""

import json
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as logs_rpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import (
    metrics_service_pb2_grpc as metrics_rpc,
)
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_rpc

SIGNALS = {
    "/v1/traces": (traces.ExportTraceServiceRequest, "spans", "spans"),
    "/v1/metrics": (metrics.ExportMetricsServiceRequest, "metrics", "metrics"),
    "/v1/logs": (logs.ExportLogsServiceRequest, "logs", "log_records"),
}
PRINTING = threading.Lock()


def flat(pairs):
    return {p.key: getattr(p.value, p.value.WhichOneof("value")) for p in pairs}


def items(path, request):
    _, signal, field = SIGNALS[path]
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not one of OTLP's"
    for group in getattr(request, f"resource_{signal}"):
        for scope in getattr(group, f"scope_{signal}"):
            for item in getattr(scope, field):
                line = MessageToDict(item, preserving_proto_field_name=True)
                for name in ("trace_id", "span_id", "parent_span_id"):
                    line[name] = getattr(item, name, b"").hex()
                line["attributes"] = flat(getattr(item, "attributes", []))
                line["resource"] = flat(group.resource.attributes)
                line["scope"] = f"{scope.scope.name} {scope.scope.version}"
                yield line | {"signal": signal}


def record(path, request, key):
    sender = {"authorised": key == "the collector's key"}
    lines = [json.dumps(line | sender) for line in items(path, request)]
    with PRINTING:
        print(*lines, sep="\n", flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.startswith("/moved/"):
            self.reply(307, location=self.path.removeprefix("/moved"))
            return
        assert self.headers["content-type"] == "application/x-protobuf"
        request = SIGNALS[self.path][0].FromString(body)
        record(self.path, request, self.headers["x-key"])
        self.reply(200)

    def reply(self, status, **headers):
        self.send_response(status)
        for name, value in (headers | {"content-length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()


class Service:
    def __init__(self, path, response):
        self.path = path
        self.response = response

    def Export(self, request, context):
        record(self.path, request, dict(context.invocation_metadata()).get("x-key"))
        return self.response()


def serve_http(port, tls):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*tls)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print("collecting", file=sys.stderr, flush=True)
    server.serve_forever()


def serve_grpc(port, tls):
    server = grpc.server(ThreadPoolExecutor(4))
    traces_rpc.add_TraceServiceServicer_to_server(
        Service("/v1/traces", traces.ExportTraceServiceResponse), server
    )
    metrics_rpc.add_MetricsServiceServicer_to_server(
        Service("/v1/metrics", metrics.ExportMetricsServiceResponse), server
    )
    logs_rpc.add_LogsServiceServicer_to_server(
        Service("/v1/logs", logs.ExportLogsServiceResponse), server
    )
    if tls:
        certificate, key = (Path(path).read_bytes() for path in tls)
        credentials = grpc.ssl_server_credentials([(key, certificate)])
        server.add_secure_port(f"127.0.0.1:{port}", credentials)
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print("collecting", file=sys.stderr, flush=True)
    server.wait_for_termination()


SERVERS = {"http/protobuf": serve_http, "grpc": serve_grpc}
SERVERS[sys.argv[1]](int(sys.argv[2]), sys.argv[3:])
