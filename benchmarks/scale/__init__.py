"""What an operation costs when the ledger, a mailbox or the catalogue is ten times as large."""

from pathlib import Path

from benchmarks.measuring import Plan
from benchmarks.report import Target
from benchmarks.scale import backlog, catalogue, ledger


async def run(folder: Path, plan: Plan) -> list[Target]:
    # The ledger comes last, so that nothing else is measured while the disk digests it.
    parts = {"backlog": backlog, "catalogue": catalogue, "ledger": ledger}
    return [target for name, part in parts.items() for target in await part.run(folder / name, plan)]
