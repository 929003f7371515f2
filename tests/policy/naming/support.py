"""A wrapped server whose tools a test decides, and ways to see what a broker makes of a config's names."""

import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
TILL = {"functions": {"till": HERE / "till.py"}}
USUAL = {"pay": ["amount", "recursive"], "delete_file": ["path"], "stock": [], "relist": []}


class Shop:
    def __init__(self, folder, tools=USUAL, name="shop"):
        """With no tools, it keeps whoever lists them waiting until it has some."""
        self._file = folder / f"{name}.json"
        self.entry = {"command": sys.executable, "args": ["-S", str(HERE / "server.py"), str(self._file)]}
        if tools is not None:
            self.offer(tools)

    def offer(self, tools):
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(tools))
        draft.replace(self._file)

    def config(self, **settings):
        return {"mcpServers": {"shop": self.entry}, **settings}

    @property
    def calls(self):
        noted = self._file.with_suffix(".calls")
        return noted.read_text().split() if noted.exists() else []


def rule(tools, when=None, then="deny", **more):
    return {"rules": [{"name": "guard", "tools": tools, "when": when, "then": then, **more}]}


def screen(tools, **more):
    return {"filters": [{"name": "screen", "tools": tools, "find": "secrets", "then": "block", **more}]}


def unmatched(broker):
    """Each name that `status` reports, with the tools that it withholds."""
    return {name["name"]: name["withheld"] for name in broker.admin("status", wait=True)["unmatched"]}


def fate(client, tool, **arguments):
    call = client.call(tool, arguments, check=False)
    return call.error.reason if call.error else call.state
