import pytest


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(store=new_store())


@pytest.fixture(scope="module")
def caller(broker):
    return broker.enrol("caller", "*")
