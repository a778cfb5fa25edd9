"""An MCP server whose one tool tells how it was started. With `--port`, it serves HTTP and wants a token."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def answer(request, said):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] in results:
        reply = {"result": results[request["method"]]}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        said = f"remote got {self.headers['authorization']}"
        body = answer(request, said).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if sys.argv[1] == "--port":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    if os.fork() == 0:
        server.serve_forever()
else:
    said = f"local got {sys.argv[1]}, {os.environ['OWN']} and {os.environ['TEAM']}"
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(answer(request, f"{said} in {os.getcwd()}"), flush=True)
