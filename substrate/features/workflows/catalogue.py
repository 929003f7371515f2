"""Each workflow of the config is a provider with one tool, `run`. And what a caller's workflows may call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.features.documents.store import DocumentStore
from substrate.features.workflows.checker import parse_workflow
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.state import Order
from substrate.features.workflows.toolcheck import CallerTools, covers
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.checks.rights import permits
from substrate.kernel.feature import Host
from substrate.kernel.providers.view import View
from substrate.kernel.record import Note
from substrate.model.provider import Invocation, Provider, Tool
from substrate.policy.filters.settings import FILTERS
from substrate.policy.limits.settings import LIMITS
from substrate.policy.resilience.settings import RESILIENCE, settings_for
from substrate.policy.rules.settings import OPA_SERVER, RULES

KIND = "workflow"
VERSION = Note[str]("workflow_version")
"""Which version of a workflow a call was admitted for."""


class WorkflowCatalogue:
    """Owns the workflows' documents, offers those in force as tools, and knows the tools that their steps call."""

    def __init__(self, host: Host) -> None:
        self.documents = DocumentStore("workflow", host.replicas, parse_workflow, self._register)
        self._config = host.config
        self._catalogue = host.catalogue
        self._tools: dict[str, Mapping[str, Tool]] = {}

    def tools_of(self, agent: Agent) -> CallerTools:
        def is_unsettled(name: str) -> bool:
            handle = self._catalogue.handle(name.partition(".")[0])
            if handle is None or not agent.rights.names(name):
                return False
            return handle.status().state != "ready" or not handle.tools(agent.name)

        def names() -> list[str]:
            return [name for name, _ in self._catalogue.visible(agent)]

        return CallerTools(View(self._catalogue, lambda: agent).tool, is_unsettled, names, partial(permits, agent))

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

    def _register(self) -> None:
        before = self._tools
        self._tools = {
            name: {"run": tool_of(self.documents.parsed(document), document.version)}
            for name, document in self.documents.in_force.items()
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
    return Tool(definition, stored=True, claims={VERSION.name: version})


class _Provider(Provider):
    def __init__(self, tools: Callable[[], Mapping[str, Tool]]) -> None:
        self._tools = tools

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools()

    async def call(self, invocation: Invocation) -> JsonObject:
        raise AssertionError("a stored tool's call is not dispatched")


def is_governed(config: Config, workflow: str) -> bool:
    """Whether the config singles out a workflow's own tool. A fork or a trace must be no way around that."""
    opa = config[OPA_SERVER]
    entries = (config[RULES], config[FILTERS], config[LIMITS], [opa] if opa else ())
    return _singled_out(workflow, (one.tools for some in entries for one in some))


def is_filtered(config: Config, workflow: str) -> bool:
    return _singled_out(workflow, (one.tools for one in config[FILTERS] if "results" in one.on))


def _singled_out(workflow: str, scopes: Iterable[Sequence[str]]) -> bool:
    """A pattern `*` singles out nothing: it holds for each step as well, however the run is reached."""
    return any("*" not in patterns and Rights(patterns).names(f"{workflow}.run") for patterns in scopes)
