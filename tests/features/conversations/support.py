"""What the tests of conversations share."""

import uuid
from pathlib import Path
from textwrap import dedent

from substrate.config.source import Source
from substrate.features.conversations.checker import parse_protocol, read_protocol
from tests.harness import PATIENCE


def protocol_from(text):
    """Checked, as the broker would load it."""
    return parse_protocol(read_protocol(Source.parse(dedent(text), Path("p.yaml"))).content)


def write(folder, name, text):
    (path := folder / f"{name}.yaml").write_text(dedent(text))
    return path


class Player:
    """A new agent, which plays through the built-in tools alone."""

    def __init__(self, broker, stem, *allow):
        self.name = f"{stem}-{uuid.uuid4().hex[:8]}"
        self.client = broker.enrol(self.name, "substrate.conversation_open", *allow)

    def ask(self, tool, /, **arguments):
        return self.client.call(f"substrate.conversation_{tool}", arguments).value

    def open(self, protocol, roles, **more):
        """`roles` has players, or lists of them. Returns the id."""
        named = {role: [one.name for one in (who if isinstance(who, list) else [who])] for role, who in roles.items()}
        return self.ask("open", protocol=protocol, roles=named, **more)["id"]

    def move(self, id, move, body=None, **more):
        return self.ask("move", id=id, move=move, body=body, **more)

    def refused(self, id, move, body=None, **more):
        call = self.client.call(
            "substrate.conversation_move", {"id": id, "move": move, "body": body, **more}, check=False
        )
        assert call.state == "refused", call
        return call.error

    def brief(self, id, **more):
        return self.ask("wait", id=id, **{"wait": 0} | more)["brief"]

    def turn(self, id=None, **more):
        brief = self.ask("wait", id=id, wait=PATIENCE, **more)["brief"]
        assert brief and brief["your_turn"], brief
        return brief

    def outcome(self, id):
        return self.brief(id, wait=PATIENCE, until="end")["outcome"]
