"""What the filters' tests share."""

import json
import uuid

from tests.harness import ROOT

LEAKY = ROOT / "tests/policy/leaky.py"


def unique():
    return uuid.uuid4().hex[:20]


def address():
    return f"{unique()}@example.com"


def kept(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def did(call):
    return [(note["name"], note["on"], note["did"]) for note in call.receipt.claims.get("filters", ())]


def stored(request, broker, secret):
    """Whether it is in the home with SQLite's WAL, in the log, or in a dump of PostgreSQL, where bytes are hex."""
    files = [data for path, data in broker.files().items() if broker.home in path.parents or path.name == "broker.log"]
    dump = request.getfixturevalue("postgres")._run("pg_dump", broker.store).encode() if broker.store else b""
    everything = b"".join(files) + dump
    secret = secret if isinstance(secret, bytes) else secret.encode()
    return secret in everything or secret.hex().encode() in everything
