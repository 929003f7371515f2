"""A client that launches `substrate stdio`."""

import itertools
import json
import subprocess
import threading

from substrate_adapters.mcp.protocol import modern_meta
from tests.harness import BIN, PATIENCE, eventually

INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "raw"}}


class Lines:
    """A client that writes lines, and keeps all that it is told."""

    def __init__(self, broker, era, args, env, cwd=None):
        self.meta = {"_meta": modern_meta({"elicitation": {}})} if era == "modern" else {}
        self.heard, self.ids = [], itertools.count(1)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {name: value for name, value in (broker.env | env).items() if value is not None}
        self.process = subprocess.Popen([BIN / "substrate", "stdio", *args], env=env, cwd=cwd, **pipes)
        self.reader = threading.Thread(target=lambda: self.heard.extend(map(self.parse, self.process.stdout)))
        self.reader.start()
        if era == "legacy":
            self.send("initialize", **INITIALIZE)
            self.notify("notifications/initialized")

    @staticmethod
    def parse(line):
        try:
            return json.loads(line)
        except ValueError:
            return {"stray": line}

    def write(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def send(self, method, /, _meta=(), **params):
        meta = self.meta.get("_meta", {}) | dict(_meta)
        request_id = next(self.ids)
        self.write({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params | {"_meta": meta}})
        return request_id

    def begin(self, tool, /, _meta=(), **arguments):
        return self.send("tools/call", _meta, name=tool, arguments=arguments)

    def responses(self, request_id):
        return [one for one in self.heard if "method" not in one and "id" in one and one["id"] == request_id]

    def response(self, request_id):
        return eventually(lambda: self.responses(request_id))[0]

    def call(self, tool, /, _meta=(), **arguments):
        return self.response(self.begin(tool, _meta, **arguments))["result"]["structuredContent"]

    def tools(self):
        return [tool["name"] for tool in self.response(self.send("tools/list"))["result"]["tools"]]

    def told(self, method):
        return [one for one in self.heard if isinstance(one, dict) and one.get("method") == method]

    def end(self):
        """Returns standard error."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0
        self.reader.join(PATIENCE)
        assert all(one.get("jsonrpc") == "2.0" for one in self.heard if isinstance(one, dict)), self.heard
        errors = self.process.stderr.read().decode()
        assert "Traceback" not in errors
        return errors
