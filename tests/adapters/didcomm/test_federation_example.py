"""examples/federation, run as a user runs it."""

import subprocess

import pytest

from tests.harness import PATIENCE, ROOT, environment


@pytest.mark.slow
def test_the_shop_and_the_carrier_pair_call_mail_and_part(tmp_path):
    command = ["sh", ROOT / "examples" / "federation" / "run.sh"]
    env = environment(SUBSTRATE_HOME=str(tmp_path))
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=5 * PATIENCE)

    assert done.returncode == 0, done.stdout + done.stderr
    for said in [
        "Paired with carrier",
        '"by": "carrier"',
        "carrier refused the call. DENIED",
        "support@shop",
        "A-1001 (2 kg) is booked for support at shop.",
        "by shop to parcels.book, succeeded",
        "Unpaired carrier.",
    ]:
        assert said in done.stdout
