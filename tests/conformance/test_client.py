"""The official suite's client scenarios, against the side of a real broker that speaks to servers."""

import json
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.harness import NODE_MODULES, ROOT, environment, program, unavailable

pytestmark = pytest.mark.conformance

SUITE = NODE_MODULES / "@modelcontextprotocol" / "conformance"
REQUIRED = {"2025-11-25": 18, "2026-07-28": 32}
# Extensions, which no revision requires. docs/internals/conformance.md names them.
NOT_BUILT = {"auth/dpop", "auth/dpop-nonce", "auth/enterprise-managed-authorization", "auth/wif-jwt-bearer"}


def scenarios(version):
    """The required ones, and those that the suite runs without scoring them."""
    path = SUITE / "requirements" / f"{version}.yaml"
    listed = YAML(typ="safe").load(path) if path.exists() else {"client": [], "not_scored": []}
    return listed["client"], [entry["scenario"] for entry in listed["not_scored"] if entry["leg"] == "client"]


@pytest.mark.parametrize("version", REQUIRED)
def test_every_required_scenario_is_run_and_expected_to_pass(version):
    if not SUITE.exists():
        unavailable("the conformance suite is not installed")
    required, _ = scenarios(version)
    assert len(required) == REQUIRED[version] and NOT_BUILT.isdisjoint(required)


@pytest.mark.parametrize(
    ("version", "scenario"), [(version, name) for version in REQUIRED for group in scenarios(version) for name in group]
)
def test_a_client_scenario(tmp_path, version, scenario):
    preloads = ["--require", ROOT / "tests/node/loopback.cjs", "--require", ROOT / "tests/conformance/bind_at_once.cjs"]
    command = [program("node"), *preloads, SUITE / "dist" / "index.js", "client"]
    command += ["--command", f"{sys.executable} -m tests.conformance.driver", "--scenario", scenario]
    command += ["--spec-version", version, "--force", "--timeout", "100000", "--output-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True, timeout=110)
    (results,) = tmp_path.rglob("checks.json")
    checks = json.loads(results.read_text())
    complaints = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    passed = done.returncode == 0 and not complaints and any(check["status"] == "SUCCESS" for check in checks)
    assert passed == (scenario not in NOT_BUILT), f"{complaints}\n{results.with_name('stderr.txt').read_text()}"
