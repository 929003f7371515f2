import pytest

from tests.workflows.support import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)
