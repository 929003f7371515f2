import pytest

from tests.features.mail.support import LIMITS


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module({"mail": LIMITS}, store=new_store())
