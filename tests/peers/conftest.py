import pytest

from tests.harness import ROOT, program


@pytest.fixture(scope="module")
def broker(serve_for_module):
    """Serves the examples' config."""
    program("mcp-server-time")
    broker = serve_for_module(start=False)
    broker.config = ROOT / "examples" / "substrate.yaml"
    return broker.start()


@pytest.fixture(scope="module")
def token(broker):
    return broker.admin("token_create", name="support")["token"]
