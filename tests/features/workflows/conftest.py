import pytest

from tests.features.workflows.casting import Scripts
from tests.features.workflows.support import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    return Scripts(tmp_path_factory.mktemp("scripts"))
