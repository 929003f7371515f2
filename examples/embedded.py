"""The whole broker inside one program, with no socket: the same config, rights and receipts."""

import asyncio
import tempfile
from pathlib import Path

import substrate


def convert(amount: int, rate: float) -> float:
    """Change an amount into another currency."""
    return round(amount * rate, 2)


async def main(home: str) -> None:
    config = Path(__file__).with_name("substrate.yaml")
    async with substrate.AsyncBroker(config, home=home, functions={"money": [convert]}) as broker:
        support, operator = broker.client("support"), broker.client("operator")

        refund = await support.call("billing.refund", {"order": "A-1002", "amount": 25})
        print("refund:", refund.value)
        print("receipt:", refund.verify(broker.did)["door"])

        for name, client in ("operator", operator), ("support", support):
            call = await client.call("money.convert", {"amount": 25, "rate": 1.1}, check=False)
            print(f"{name}: {call.state}", call.error.reason if call.error else call.value)


# A real program keeps its home, which holds the keys and the ledger.
with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
