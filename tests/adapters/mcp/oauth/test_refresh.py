"""Brokers that share a store, each played by a bearer of its own."""

import asyncio

import httpx2
import pytest

from substrate import Key, Reason, SubstrateError
from substrate.base.background import background
from substrate.store import migrate, open_store
from substrate.store.outgoing.guard import Guard
from substrate.store.vault import Vault
from substrate_adapters.mcp.oauth import flow
from substrate_adapters.mcp.oauth.context import OAuthContext
from substrate_adapters.mcp.oauth.logins import LoginBearer, read_login
from substrate_adapters.mcp.servers.server import Endpoint
from tests.adapters.mcp.oauth.world import AuthorizationServer, ProtectedServer, consent

pytestmark = pytest.mark.anyio


@pytest.fixture
def authority():
    with AuthorizationServer() as authority:
        yield authority


@pytest.fixture
async def context(authority, tmp_path):
    """Logged in as ada, with an access token that is no longer good."""
    store = await open_store(str(tmp_path / "store.db"))
    await migrate(store, ["substrate.vault"])
    async with background() as tasks:
        yield await logged_in(authority, store, tasks)
    await store.close()


async def logged_in(authority, store, tasks):
    with ProtectedServer(authority) as server:
        guard, vault = Guard(lambda: [authority.url]), Vault(store, Key.generate())
        context = OAuthContext("tickets", Endpoint(server.mcp, {}, None), guard, vault, tasks.create_task)
        started = await flow.start(context, "ada", 1, (), None)
        redirect = await asyncio.to_thread(consent, started.url, "ada")
        await flow.finish(context, "ada", flow.seal(redirect.partition("?")[2], started.public_key))
    authority.valid.clear()
    return context


async def status(bearer, authority):
    async def attempt(headers):
        return httpx2.Response(200 if headers["authorization"].removeprefix("Bearer ") in authority.valid else 401)

    return (await bearer.send(attempt, optional=False)).status_code


async def test_four_nodes_spend_a_refresh_token_once(context, authority):
    nodes = [LoginBearer(context, "ada") for _ in range(4)]
    assert await asyncio.gather(*(status(node, authority) for node in nodes * 5)) == [200] * 20
    assert len(authority.grants("refresh_token")) == 1


async def test_a_rotated_token_waits_for_a_store_that_refuses_it_at_first(context, authority, monkeypatch):
    async def full_disk(*_):
        monkeypatch.undo()
        raise SubstrateError(Reason.STORE_UNAVAILABLE, "The disk is full.")

    monkeypatch.setattr(context.vault, "replace", full_disk)
    assert await status(LoginBearer(context, "ada"), authority) == 200
    assert (await read_login(context, "ada")).tokens.refresh == authority.secrets[-1]
