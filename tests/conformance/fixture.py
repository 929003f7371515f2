"""fixture.py FOLDER (http | stdio): runs the suite's server, which is in FOLDER, on loopback or on its streams."""

import socket
import sys

import uvicorn

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    from mcp_everything_server.server import event_store, mcp

    if sys.argv[2] == "stdio":
        mcp.run()
    else:
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        app = mcp.streamable_http_app(event_store=event_store, retry_interval=100)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
