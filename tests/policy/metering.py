"""What the tests of reserved budgets share: a model whose every answer costs 0.40, and ways to call it at once."""

import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.adapters.models.server import Say
from tests.harness import PATIENCE, ROOT

TILL = ROOT / "tests/policy/till.py"
PRICES = {"input": 0, "output": 400}
"""A thousand tokens of answer cost 0.40."""
FULL = Say("ok", usage=(1, 1000))
X = {"prompt": "x"}


def config_for(server):
    return {
        "models": {
            "open": server.entry(prices=PRICES),
            "capped": server.entry(prices=PRICES, defaults={"max_tokens": 1000}),
            "liar": server.entry(prices=PRICES, defaults={"max_tokens": 10}),
        },
        "functions": {"till": TILL, "lab": ROOT / "tests" / "lab.py"},
        "limits": [{"name": "one", "agents": "payer-*", "budget": "1.00"}],
    }


def payer(broker):
    return broker.enrol(f"payer-{uuid.uuid4().hex[:8]}", "*")


def used(client):
    (budget,) = client.call("substrate.usage").value["budgets"]
    return budget["used"]


def at_once(clients, tool, arguments=X, **options):
    """One call by each, and how many of them ended in each way."""

    def attempt(client):
        error = client.call(tool, arguments, check=False, **options).error
        return error.reason if error else "ok"

    with ThreadPoolExecutor(len(clients)) as pool:
        return Counter(pool.map(attempt, clients, timeout=2 * PATIENCE))


@contextmanager
def holding(server, usage=FULL.usage):
    """The model ends no answer before the block ends."""
    server.script(Say("ok", usage=usage, hold=(hold := threading.Event())))
    try:
        yield
    finally:
        hold.set()


def waiting(broker, call):
    return broker.sql("SELECT 1 FROM limit_reservations WHERE call_id = $1 AND state = 'waiting'", call.id)
