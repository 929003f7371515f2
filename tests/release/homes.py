"""A release's stored home, and brokers that run on a copy of it.

No private key is stored. Each is made from its name, so anyone can make it and it guards nothing.
"""

import hashlib
import json
import shutil
from http.client import HTTPConnection

from cryptography.hazmat.primitives import serialization

import substrate
from tests.harness import PATIENCE, Broker

AGENTS = ["operator", "declared", "ada", "bob", "carol", "sam", "bea", "gone", "resting", "maker"]


def throw_away_key(name):
    return substrate.Key.from_seed(hashlib.sha256(f"a throw-away key for tests: {name}".encode()).digest())


def write_key(home, file, name=None):
    """In the format of the first release, and so not by `save_key`."""
    pem = throw_away_key(name or file).ed25519.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (home / "keys").mkdir(mode=0o700, exist_ok=True)
    (path := home / "keys" / f"{file}.pem").write_bytes(pem)
    path.chmod(0o600)


def broker_on(files, folder, *, key="broker", **options):
    """Not yet started."""
    broker = Broker(folder, **options)
    shutil.copytree(files, broker.home)
    broker.config = broker.home / "substrate.yaml"
    write_key(broker.home, "broker", key)
    for name in AGENTS:
        write_key(broker.home, name)
    return broker


def ask_a2a(broker, token, method, params):
    connection = HTTPConnection(broker.http.removeprefix("http://"), timeout=PATIENCE)
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json", "a2a-version": "1.0"}
    try:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        connection.request("POST", "/a2a/shop", json.dumps(request), headers)
        answer = json.load(connection.getresponse())
    finally:
        connection.close()
    assert "result" in answer, answer
    return answer["result"]
