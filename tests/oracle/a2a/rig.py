"""One scenario runs between a client and an agent, directly and then through a broker. The transcripts must agree."""

import copy
import itertools
import json
import re
from dataclasses import dataclass
from functools import partial

from tests.adapters.a2a.webhook import receiving
from tests.harness import Broker, eventually
from tests.oracle.a2a.differences import SET_ASIDE, namer
from tests.oracle.a2a.program import Program
from tests.oracle.a2a.route import Route
from tests.oracle.a2a.scripts import TIME
from tests.oracle.rig import Differs, unequal_steps

# The providers of the broker: which program is the agent, and how it listens.
AGENTS = {
    "old": ("agent 0.3", {"streaming": True}),
    "new": ("agent 1.x", {"streaming": True}),
    "new-grpc": ("agent 1.x", {"streaming": True, "with_grpc": True}),
    "old-still": ("agent 0.3", {"streaming": False}),
    "new-still": ("agent 1.x", {"streaming": False}),
    "adk": ("adk", {}),
}

# What differs between any two runs: ids that a library makes up, and the times of an agent that is not scripted.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_REAL_TIME = rf'(?<="timestamp": ")(?!{TIME[:10]})[^"]+'


@dataclass
class Pair:
    """A program that is the client, one of `AGENTS`, and the client's options."""

    client: str
    agent: str
    options: dict

    def __str__(self):
        options = (name if value is True else value for name, value in self.options.items() if value)
        return "-".join([self.client.replace(" ", ""), self.agent, *options])


def sdk(version, agent, binding="JSONRPC", *, streaming):
    return Pair(f"client {version}", agent, {"binding": binding, "streaming": streaming})


class Oracle:
    """Keeps its programs and one broker for many comparisons. Beside the agents, the config only allows the webhook."""

    def __init__(self, folder, cleanup, clients, agents):
        self._folder, self._numbers, self._programs = folder, itertools.count(1), {}
        for name in dict.fromkeys([*clients, *(AGENTS[agent][0] for agent in agents)]):
            self._programs[name] = Program(name, folder)
            cleanup.callback(self._programs[name].close)
        self.webhooks = cleanup.enter_context(receiving())
        self._urls = {name: self._programs[AGENTS[name][0]].ask("listen", **AGENTS[name][1]) for name in agents}
        entries = {name: {"url": url} for name, url in self._urls.items()}
        self.config = {"a2aAgents": entries, "outgoing": {"allow": [self.webhooks.origin]}}
        self.broker = Broker(folder / "broker", self.config)
        cleanup.callback(self.broker.close)
        self.broker.start().enrol("caller", *(f"{name}.*" for name in agents))
        self._token = self.broker.admin("token_create", name="caller")["token"]
        eventually(lambda: all(self.broker.provider(name)["tools"] for name in agents))

    def compare(self, pair, scenario):
        """Run `scenario(route)` on both routes. Returns what it returned on the direct one."""
        routes = self.routes(pair)
        values = []
        for name, route in routes.items():
            route.agent.ask("reset")
            try:
                values.append(scenario(route))
                route.heard()
            except Exception as error:
                error.add_note(f"This was on the {name} route, after {json.dumps(route.transcript)[-3000:]}")
                raise
        self.judge(routes)
        return values[0]

    def routes(self, pair):
        """The direct route and the one through the door, for a test that has to use both at once."""
        agent, options = AGENTS[pair.agent]
        label = f"sent-{next(self._numbers)}"
        route = partial(
            Route, self._programs[pair.client], self._programs[agent], label, options.get("streaming", True)
        )
        door = {"url": f"{self.broker.http}/a2a/{pair.agent}", "headers": {"authorization": f"Bearer {self._token}"}}
        return {
            "direct": route({"url": self._urls[pair.agent], "headers": {}} | pair.options),
            "door": route(door | pair.options),
        }

    def crash(self):
        """Kill the broker, and start it again at the same address."""
        self.broker.args = ["--http", self.broker.http.partition("://")[2]]
        self.broker.kill()
        self.broker.start()

    def judge(self, routes):
        path = self._folder / f"{routes['direct'].label}.json"
        path.write_text(json.dumps({name: route.transcript for name, route in routes.items()}, indent=1))
        assert any(step["events"] for step in routes["direct"].transcript), "The scenario did nothing to compare."
        if reports := differences(routes["direct"].transcript, routes["door"].transcript):
            raise Differs("\n".join([*reports, f"Both transcripts are in {path}."]))


def differences(expected, seen):
    expected, seen = copy.deepcopy(expected), copy.deepcopy(seen)
    for set_aside in SET_ASIDE.values():
        set_aside(expected, seen)
    return unequal_steps(_numbered(expected), _numbered(seen), "door", [_REAL_TIME])


def _numbered(transcript):
    """Random ids get numbers. One that the client and the agent both saw must still be one."""
    name = namer("random")
    return json.loads(_RANDOM_ID.sub(lambda found: name(found[0]), json.dumps(transcript, sort_keys=True)))
