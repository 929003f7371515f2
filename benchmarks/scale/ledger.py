"""A long history of calls, each with its record and its sealed receipt."""

import os
import random
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import substrate
from benchmarks.measuring import Plan, require
from benchmarks.ours import AGENT, TOOL, Guarded
from benchmarks.processes import SUBSTRATE
from benchmarks.report import Target
from benchmarks.scale.comparing import CALLERS, FACTOR, Subject, compare
from benchmarks.scale.filling import fill
from substrate.base.home import Home
from substrate.features.audit.remote import check_inclusion
from substrate.model.lineage import Lineage

ENTRIES = 100_000
_VERIFIED = 2000
"""To verify a million would take longer than all the rest."""


@asynccontextmanager
async def with_history(broker: Guarded, size: int, calls: Sequence[str]) -> AsyncIterator[Subject]:
    chance = random.Random(0)

    async def fetch() -> None:
        call = await client.wait(wanted := chance.choice(calls))
        require(call.verify(did)["id"] == wanted, f"Another call was fetched for {wanted}.")

    async def prove() -> None:
        proof = (await client.call("substrate.call_proof", {"id": (wanted := chance.choice(calls))})).value
        check_inclusion(proof, wanted, Lineage.of(did))

    with broker:
        did, sealed = broker.did, (await broker.ask("audit_checkpoint"))["size"]
        require(sealed >= size, f"The ledger has {sealed} sealed entries, not {size}.")
        async with (
            substrate.AsyncClient(AGENT, home=broker.home) as client,
            broker.sdk().workers([AGENT] * CALLERS) as callers,
        ):
            operations = {
                f"A call through the SDK, {CALLERS} at once": callers,
                "Fetching an old call and verifying its receipt": [fetch],
                "Proving an old call's inclusion": [prove],
            }
            yield Subject(size, broker.pid, operations)


async def run(folder: Path, plan: Plan) -> list[Target]:
    size, verified, began = plan.count(ENTRIES), plan.count(_VERIFIED), time.monotonic()
    small, large = Guarded(folder / "small"), Guarded(folder / "large")
    with small:
        async with substrate.AsyncClient(AGENT, home=small.home) as client:
            original = (await client.call(TOOL, {"text": "the call that is copied"})).id
    calls = await fill(Home(small.home), original, verified)
    small.beside(SUBSTRATE, "audit", "verify")
    calls += await fill(Home(small.home), original, size)
    shutil.copytree(small.home, large.home)
    more = await fill(Home(large.home), original, FACTOR * size)
    os.sync()
    took, stored = time.monotonic() - began, Home(large.home).database.stat().st_size
    note = (
        f"Filled in {took:.0f} s, to {stored / 1e6:,.0f} MB, with copies of one real call. Each has its own id, its "
        "record, and a receipt that the ledger's code signed and sealed. `substrate audit verify` passed at "
        f"{verified:,} entries. Old calls are picked at random. The measured calls add to both ledgers."
    )
    async with with_history(small, size, calls) as few, with_history(large, FACTOR * size, calls + more) as many:
        return await compare("ledger entries", few, many, plan, note)
