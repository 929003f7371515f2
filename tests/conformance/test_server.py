"""The official suite's server scenarios, through `/mcp/PROVIDER` with authentication on."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.adapters.mcp.upstream.support import listening, reaches
from tests.harness import NODE_MODULES, ROOT, environment, program, unavailable

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(600), pytest.mark.xdist_group("servers")]

HERE = Path(__file__).parent
SUITE = NODE_MODULES / "@modelcontextprotocol" / "conformance"
LEGACY, MODERN = "2025-11-25", "2026-07-28"

# With the server held to the other era than the client's. docs/internals/conformance.md says why each cannot pass.
CANNOT_PASS = {
    LEGACY: {
        "tools-call-sampling",
        "tools-call-elicitation",
        "elicitation-sep1034-defaults",
        "elicitation-sep1330-enums",
    },
    MODERN: {
        *(
            f"input-required-result-{name}"
            for name in (
                "basic-elicitation",
                "basic-sampling",
                "basic-list-roots",
                "request-state",
                "multiple-input-requests",
                "multi-round",
                "non-tool-request",
                "result-type",
                "tampered-state",
                "capability-check",
            )
        ),
    },
}


@pytest.fixture(scope="module")
def fixture_folder(tmp_path_factory):
    """The server that the suite expects comes with the source of the `mcp` package."""
    folder = tmp_path_factory.mktemp("sdist")
    pin = re.search(r"^mcp==.+$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "mcp", pin]
    if subprocess.run(download, cwd=folder, capture_output=True, timeout=300).returncode:
        unavailable(f"the source of {pin} cannot be downloaded")
    subprocess.run(["tar", "xf", next(folder.glob("*.tar.gz"))], cwd=folder, check=True)
    return next(folder.glob("*/examples/servers/everything-server"))


@pytest.fixture(scope="module")
def broker(serve_for_module, fixture_folder, tmp_path_factory):
    launch = [sys.executable, str(HERE / "fixture.py"), str(fixture_folder)]
    with listening([*launch, "http"], tmp_path_factory.mktemp("http")) as url:
        targets = {"http": {"url": f"{url}/mcp"}, "stdio": {"command": launch[0], "args": [*launch[1:], "stdio"]}}
        servers = {
            f"{transport}-{era}": target | {"protocol": era, "forward_roots": True}
            for transport, target in targets.items()
            for era in ("legacy", "modern")
        }
        servers |= {f"{transport}-auto": target | {"forward_roots": True} for transport, target in targets.items()}
        servers["stdio-own"] = servers["stdio-auto"] | {"isolation": "per-session"}
        broker = serve_for_module({"mcpServers": servers})
        for name in servers.keys() - {"stdio-own"}:
            reaches(broker, name, "ready")
        yield broker


@pytest.fixture(scope="module")
def relay(broker, tmp_path_factory):
    """The suite sends no token."""
    broker.enrol("suite", "*")
    token = broker.admin("token_create", name="suite")["token"]
    command = [program("node"), HERE / "relay.cjs", broker.http]
    with listening(command, tmp_path_factory.mktemp("relay"), TOKEN=token) as url:
        yield url


def required(version):
    return set(YAML(typ="safe").load(SUITE / "requirements" / f"{version}.yaml")["server"])


def run_suite(url, folder, *selection):
    """For each scenario that ran, what it has to complain of."""
    command = [program("node"), "--require", ROOT / "tests/node/loopback.cjs", SUITE / "dist" / "index.js", "server"]
    subprocess.run(
        [*command, "--url", url, "--output-dir", folder, *selection],
        env=environment(),
        capture_output=True,
        timeout=500,
    )
    complaints = {}
    for path in folder.glob("server-*/checks.json"):
        scenario = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]
        checks = json.loads(path.read_text())
        failed = [f"{check['id']}: {check.get('errorMessage')}" for check in checks if check["status"] == "FAILURE"]
        complaints[scenario] = failed if checks else ["it checked nothing"]
    return complaints


def failures(url, folder, version):
    complaints = run_suite(url, folder, "--requirements", version)
    return {name: complaints.get(name) for name in required(version) if complaints.get(name) != []}


@pytest.mark.parametrize("server", ["http-auto", "stdio-auto", "stdio-own"])
@pytest.mark.parametrize(("version", "count"), [(LEGACY, 30), (MODERN, 37)])
def test_the_required_scenarios_pass_with_no_protocol_setting(relay, tmp_path, version, count, server):
    assert len(required(version)) == count
    assert failures(f"{relay}/mcp/{server}", tmp_path, version) == {}


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(("version", "era"), [(LEGACY, "modern"), (MODERN, "legacy")])
def test_most_pass_with_the_server_held_to_the_other_era(relay, tmp_path, version, era, transport):
    failed = failures(f"{relay}/mcp/{transport}-{era}", tmp_path, version)
    if transport == "stdio":
        failed.pop("server-stateless", None)  # it changes its capabilities, and may not wait for the process for those
    assert failed.keys() == CANNOT_PASS[version], json.dumps(failed, indent=1)


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("attempt", range(3))
def test_no_notification_leaks_to_a_client_that_did_not_ask_for_it(relay, tmp_path, transport, attempt):
    selection = ["--scenario", "server-stateless", "--spec-version", MODERN]
    assert run_suite(f"{relay}/mcp/{transport}-auto", tmp_path, *selection) == {"server-stateless": []}


@pytest.mark.parametrize(
    ("version", "era", "scenario"),
    [
        (LEGACY, "legacy", "server-session-lifecycle"),
        (LEGACY, "legacy", "json-schema-2020-12"),
        (MODERN, "modern", "http-header-validation"),
        (MODERN, "modern", "http-custom-header-server-validation"),
    ],
)
def test_scenarios_that_are_not_required_yet_pass_too(relay, tmp_path, version, era, scenario):
    selection = ["--scenario", scenario, "--spec-version", version]
    assert run_suite(f"{relay}/mcp/http-{era}", tmp_path, *selection) == {scenario: []}
