"""After an import, a real client waits for a slow server, and gives it the values and the folder that it did before."""

import subprocess

import pytest

from substrate.base.home import Home
from substrate.client import autostart
from tests.harness import BIN, PATIENCE
from tests.oracle.real import CLIENTS
from tests.oracle.support import mirror

# Gemini CLI keeps a variable with such a name from its servers, and Codex all that are not listed.
VARIABLES = {"SHOP_AUTH_MODE": "of-the-session"}
KEYS = {
    "claude-code": {"env": {"SEEN": "${SHOP_AUTH_MODE}"}},
    "gemini": {"env": {"SEEN": "$SHOP_AUTH_MODE"}, "cwd": "inner"},
    "codex": {"env_vars": ["SHOP_AUTH_MODE"], "cwd": "inner"},
}
SLOWLY = 'sleep 3; test "${SEEN-$SHOP_AUTH_MODE}" = of-the-session && touch started; exec "$@"'


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", CLIENTS)
def test_a_slow_server_is_waited_for_and_has_its_sessions_values(name, tmp_path):
    (tmp_path / "slowly").write_text(SLOWLY)
    server = {"command": "sh", "args": [str(tmp_path / "slowly"), mirror()["command"], *mirror()["args"]]}
    client = CLIENTS[name](tmp_path / "user", tmp_path / "project", {"mirror": server | KEYS[name]})
    (client.project / "inner").mkdir()
    home = Home(client.home / ".substrate")
    try:
        command = [BIN / "substrate", "import", client.file, "--yes"]
        subprocess.run(command, cwd=tmp_path, env=client.env, check=True, timeout=3 * PATIENCE)
        autostart.stop(home)
        model = client.run([("mirror", "greeting", {"part": "protocolVersion"})], **VARIABLES)
    finally:
        autostart.stop(home)
    assert "greeting" in str(model.offered)
    assert list(tmp_path.rglob("started")) == [client.project / KEYS[name].get("cwd", "") / "started"]
