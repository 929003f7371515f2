"""Makes the store agree with the agents and groups that the config declares."""

from collections.abc import Callable

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import OPERATOR
from substrate.config.model import Config, DeclaredAgent
from substrate.kernel.agents import rows
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.store import Transaction


async def apply_declared(
    tx: Transaction, registry: Registry, config: Config, local_did: Callable[[str], str]
) -> list[str]:
    """Returns warnings. `local_did` gives the DID of an agent's key in the home, which it makes if need be."""
    settings = config.settings
    warnings: list[str] = []
    async with registry.changing(tx) as roster:
        if OPERATOR not in roster.agents:
            await rows.add_agent(tx, OPERATOR, local_did(OPERATOR))
            await rows.set_rights(tx, OPERATOR, ["*", "admin.*"], [])
            roster = await rows.load(tx)
        await rows.drop_declared_groups(tx)
        for name, group in settings.groups.items():
            await rows.set_group(tx, name, group.allow, declared=True)
        for agent in roster.agents.values():
            if agent.declared and agent.state == "active" and agent.name not in settings.agents:
                await rows.set_state(tx, agent.name, "removed")
                await rows.revoke_tokens_of(tx, agent.name)  # whoever is given the name next may be somebody else
        claimed: set[str] = set()
        for name, declared in settings.agents.items():
            try:
                _claim(claimed, name, declared)
                if warning := await _apply_one(tx, roster, name, declared, local_did):
                    warnings.append(config.source.describe(("agents", name), warning))
            except SubstrateError as error:
                if error.retryable:
                    raise
                raise config.source.error(("agents", name), error.message) from None
    return warnings


def _claim(claimed: set[str], name: str, declared: DeclaredAgent) -> None:
    if name.lower() == OPERATOR:
        raise SubstrateError(Reason.CONFLICT, "The broker makes this agent itself. Choose another name.")
    identifiers = {name.lower(), declared.did or name.lower()}
    if identifiers & claimed:
        raise SubstrateError(Reason.CONFLICT, "An agent above has the same name or DID. Give each its own.")
    claimed |= identifiers


async def _apply_one(
    tx: Transaction, roster: Roster, name: str, declared: DeclaredAgent, local_did: Callable[[str], str]
) -> str | None:
    known = roster.namesake(name)
    if known and known.name != name:
        raise SubstrateError(Reason.CONFLICT, f"There is already an agent called {known.name}. Spell it so.")
    if known and known.state == "revoked":
        return "this agent was revoked, and stays so. Remove it from the file."
    did = declared.did or (known.did if known else local_did(name))
    warning = None
    if roster.is_retired(did):
        warning = "this DID was retired and never returns, so it is ignored. Give a new one."
        if not known:
            return warning
    elif not known:
        roster.check_unused(did)
        await rows.add_agent(tx, name, did)
    elif did != known.did:
        if not known.declared:
            raise SubstrateError(Reason.CONFLICT, f"This agent is enrolled with {known.did}. Give that DID.")
        roster.check_unused(did)
        await rows.set_key(tx, name, did)
    await rows.set_rights(tx, name, declared.allow, declared.groups, declared=True)
    await rows.set_state(tx, name, "active")
    return warning
