import pytest

CONFIG = {"resilience": [{"tools": "*.flaky", "timeout": "1s", "retries": 1, "idempotent": True}]}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
def caller(broker):
    return broker.enrol("caller", "*")
