import uuid

import pytest


@pytest.fixture
def agent(broker):
    """`agent()` enrols a new agent on the module's broker, and so gets it instances that no other test has touched."""
    return lambda: broker.enrol(f"agent-{uuid.uuid4().hex[:8]}", "*")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")
