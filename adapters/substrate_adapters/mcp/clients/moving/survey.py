"""What an import must know of the broker before it plans, and the faults that stop it before it changes anything."""

from dataclasses import dataclass
from pathlib import Path

from substrate.adapter import Config, JsonObject, Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate.daemon.config import config_path, load_config
from substrate_adapters.mcp.clients.dialects import OTHER
from substrate_adapters.mcp.clients.including import borrow
from substrate_adapters.mcp.clients.moving import patience
from substrate_adapters.mcp.clients.moving.plan import Plan, Situation, move_behind, plan_import
from substrate_adapters.mcp.clients.moving.record import HomeBroker, Record, Setting
from substrate_adapters.mcp.clients.pointers import ThisBroker
from substrate_adapters.mcp.clients.reading import ClientFile, read_client_file
from substrate_adapters.mcp.servers.entry import SECTION


@dataclass(frozen=True, slots=True)
class Proposal:
    """An import that is ready to be shown, and then carried out."""

    file: ClientFile
    record: Record
    situation: Situation
    plan: Plan
    settings: list[Setting]

    @property
    def changes_anything(self) -> bool:
        return bool(self.plan.steps or self.settings)


def propose(session: HomeBroker, include: Include, agent: str | None, *, running: bool) -> Proposal:
    if not include.client and (earlier := Record.load(session.home, include.path)):
        include = include.model_copy(update={"client": earlier.likely_client})  # what gave it away may have moved
    file = read_client_file(include, read_text(include.path), importing=True)
    if not file.servers:
        raise SubstrateError(Reason.BAD_FILE, file.emptiness())
    record, situation = _survey(session, file, agent, running=running)
    plan = plan_import(file, situation)
    record.stayed = [tuple(map(str, server.where)) for server in file.servers if server.name in plan.staying]
    pointed = [move.where for server in file.servers if (move := move_behind(server, file, record.moves))]
    servers, settings = list(dict.fromkeys([*pointed, *(step.move.where for step in plan.steps)])), []
    plan.notes += patience.cautions(file, servers)
    try:
        settings = patience.lacking(file, servers) if servers else []
    except SubstrateError as error:
        plan.notes.append(f"{error.message} Mend it and import again, or a first session may lack these servers.")
    return Proposal(file, record, situation, plan, settings)


def _survey(session: HomeBroker, file: ClientFile, agent: str | None, *, running: bool) -> tuple[Record, Situation]:
    path, home = file.source.path, session.home
    config_file = config_path(home, running=running)
    config = load_config(config_file) if config_file.exists() else None
    if config and (config.owner or config_file.resolve() == path.resolve()):
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"The broker serves {config_file} as it is, and has no config of its own to move servers to. Stop it, "
            "start it with plain `substrate serve`, and run this again.",
        )
    record = Record.load(home, path) or Record(file=path, client=file.dialect.name, config=config_file)
    record.client = file.dialect.name
    if record.config != config_file:
        raise SubstrateError(
            Reason.CONFLICT, f"{path} was imported into {record.config}, which the broker no longer uses. --undo that."
        )
    usual = "mcp-client" if file.dialect.name == OTHER.name else file.dialect.name
    agent = agent or (record.moves[-1].agent if record.moves else usual)
    agents = session.ask("admin.agent_list")["agents"] if running else []
    providers = _provider_names(session, config, path) if config else []
    _check_agent(session, agent, agents, providers)
    return record, Situation(
        home=home,
        broker=ThisBroker.of(config, home),
        agent=agent,
        entries=(config.sections.get(SECTION) if config else None) or {},
        taken=["operator", *providers, *(one["name"] for one in agents)],
        earlier=record.moves,
        others=[move for other in record.others(home) for move in other.moves],
    )


def _provider_names(session: HomeBroker, config: Config, leaving: Path) -> list[str]:
    """Without those that are included from the file at hand: their copies take over their names."""
    own = [name for section in config.sections.values() if isinstance(section, dict) for name in section]
    borrowed, _ = borrow(config, session.home)
    included = [one.server.name for one in borrowed if one.path.resolve() != leaving.resolve()]
    return [fit_name(name) for name in (*own, *included)]


def _check_agent(session: HomeBroker, name: str, agents: list[JsonObject], providers: list[str]) -> None:
    key = session.home.key_path(name)
    agent = next((agent for agent in agents if agent["name"].lower() == name.lower()), None)
    if name.lower() in map(str.lower, providers):
        problem = f"A provider is called {name}."
    elif agent is None:
        return
    elif agent["name"] != name or agent["state"] != "active":
        problem = f"The name {agent['name']} is taken by an agent that is {agent['state']}."
    elif agent["declared"] or name == "operator":
        problem = f"The rights of the agent {name} are not an import's to change."
    elif not key.exists() or session.home.key(name).did != agent["did"]:
        problem = f"The key of the agent {name} is not in {key.parent}."
    else:
        return
    raise SubstrateError(Reason.CONFLICT, f"{problem} Choose another agent for this client with --agent NAME.")
