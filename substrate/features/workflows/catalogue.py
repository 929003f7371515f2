"""Each workflow of the config is a provider with one tool, `run`. And what a caller's workflows may call."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.features.documents.store import Shelf
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.state import Order
from substrate.features.workflows.toolcheck import Outfit, covers
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights
from substrate.kernel.gate.rights import permits
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.view import View
from substrate.model.provider import Invocation, Provider, ProviderState, ProviderStatus, Tool
from substrate.policy.filters.settings import FILTERS
from substrate.policy.limits.settings import LIMITS
from substrate.policy.resilience.settings import RESILIENCE, settings_for
from substrate.policy.rules.settings import OPA_SERVER, RULES

KIND = "workflow"
VERSION = "workflow_version"
"""The claim that says which version of a workflow a call was admitted for."""


class Listed:
    def __init__(self, config: Callable[[], Config], shelf: Shelf[Workflow], catalogue: Catalogue) -> None:
        self._config = config
        self._shelf = shelf
        self._catalogue = catalogue
        self._tools: dict[str, Mapping[str, Tool]] = {}
        shelf.on_change.append(self._seat)

    def outfit(self, agent: Agent) -> Outfit:
        def is_unsettled(name: str) -> bool:
            handle = self._catalogue.handle(name.partition(".")[0])
            return bool(
                handle
                and agent.rights.names(name)
                and (handle.status().state != "ready" or not handle.tools(agent.name))
            )

        view = View(self._catalogue, lambda: agent)
        return Outfit(
            view.tool,
            is_unsettled,
            lambda: [name for name, _ in self._catalogue.visible(agent)],
            partial(permits, agent),
        )

    def is_idempotent(self, agent: str, name: str) -> bool:
        """So must its fallback be, which may have run in its place. A call that a restore gave up has no name."""
        settings = settings_for(name, self._config()[RESILIENCE])
        tools = [name, settings.fallback] if settings and settings.fallback else [name]
        return bool(name) and all(self._is_itself_idempotent(agent, one) for one in tools)

    def only_reads(self, agent: str, name: str) -> bool:
        """A server's own hint will do, since no call is repeated on the strength of this alone."""
        tool = self._tool(agent, name)
        hints = tool.definition.get("annotations") if tool else None
        return bool(tool and tool.idempotent) or (isinstance(hints, dict) and hints.get("readOnlyHint") is True)

    def is_within(self, agent: str, order: Order) -> bool:
        """Only now are its arguments known, and so the object, which a pattern like `substrate.send:bob` limits."""
        if order.within is None:
            return True
        return covers(Rights(order.within), order.tool, self._tool(agent, order.tool), order.arguments)

    def _is_itself_idempotent(self, agent: str, name: str) -> bool:
        tool, settings = self._tool(agent, name), settings_for(name, self._config()[RESILIENCE])
        return bool(settings and settings.idempotent) or bool(tool and (tool.idempotent or not tool.recorded))

    def _tool(self, agent: str, name: str) -> Tool | None:
        provider, _, own_name = name.partition(".")
        return handle.tools(agent).get(own_name) if (handle := self._catalogue.handle(provider)) else None

    def _seat(self) -> None:
        before = self._tools
        self._tools = {
            name: {"run": tool_of(self._shelf.parsed(document), document.version)}
            for name, document in self._shelf.in_force.items()
        }
        self._catalogue.register(
            KIND, self._tools, lambda name: _Provider(lambda: self._tools.get(name, {})), pinned=False
        )
        for name in before.keys() & self._tools.keys():
            if before[name]["run"].claims != self._tools[name]["run"].claims:
                self._catalogue.changed(name)


def tool_of(workflow: Workflow, version: str) -> Tool:
    definition = {
        "name": "run",
        "description": workflow.description or f"Run the workflow {workflow.name}.",
        "inputSchema": {"type": "object"} | workflow.input,
        "_meta": {"substrate/version": version},
    }
    return Tool(definition, stored=True, claims={VERSION: version})


class _Provider(Provider):
    def __init__(self, tools: Callable[[], Mapping[str, Tool]]) -> None:
        self._tools = tools

    async def run(self) -> None:
        await asyncio.Future()

    async def settled(self) -> None:
        return

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.READY)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools()

    async def call(self, invocation: Invocation) -> JsonObject:
        raise AssertionError("a stored tool's call is not dispatched")


def is_governed(config: Config, workflow: str) -> bool:
    entries = (config[RULES], config[FILTERS], config[LIMITS], [config[OPA_SERVER]] if config[OPA_SERVER] else ())
    return _aimed_at(workflow, (one.tools for some in entries for one in some))


def is_filtered(config: Config, workflow: str) -> bool:
    return _aimed_at(workflow, (one.tools for one in config[FILTERS] if "results" in one.on))


def _aimed_at(workflow: str, scopes: Iterable[Sequence[str]]) -> bool:
    return any("*" not in patterns and Rights(patterns).names(f"{workflow}.run") for patterns in scopes)
