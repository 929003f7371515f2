import uuid

import pytest


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, request):
    return serve_for_module(getattr(request.module, "CONFIG", {}), store=new_store())


@pytest.fixture
def ns():
    """A namespace for one test alone."""
    return f"ns{uuid.uuid4().hex[:8]}"


@pytest.fixture
def alice(broker, ns):
    return broker.enrol(f"alice-{ns}", f"substrate.memory_*:{ns}/*")


@pytest.fixture
def bob(broker, ns):
    return broker.enrol(f"bob-{ns}", f"substrate.memory_*:{ns}/*")
