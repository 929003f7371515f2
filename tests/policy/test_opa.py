"""The real OPA server decides, and anything but a clear verdict from it refuses."""

import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from substrate import Grant, SubstrateError, load_key
from substrate.daemon.config import parse_config
from tests.harness import PATIENCE, ROOT, eventually, program

POLICY = """
package substrate

verdict := input.args.value.answer

verdict := {"then": "deny", "message": json.marshal(input)} if input.args.value == "input"

verdict := input.args.value.by_agent[input.agent.name]

verdict := "allow" if input.call.tool == "lab.mark"

verdict := {"then": "deny", "message": json.marshal(input.args)} if input.call.tool == "drive.delete"

verdict := {"then": "deny", "message": json.marshal(input.args.value)} if input.args.value.size > 1.1234567890123456789
"""
AUTHZ = 'package system.authz\n\ndefault allow := false\n\nallow if input.identity == "opa-token"\n'


class Server:
    def __init__(self, folder):
        (folder / "policy.rego").write_text(POLICY)
        (folder / "authz.rego").write_text(AUTHZ)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.command = [program("opa"), "run", "--server", "--addr", self.address, "--skip-version-check"]
        self.command += ["--authentication=token", "--authorization=basic", "--log-level=error", folder]

    def start(self):
        self.process = subprocess.Popen(self.command)
        eventually(self._healthy)

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def _healthy(self):
        assert self.process.poll() is None
        request = urllib.request.Request(f"http://{self.address}/health", headers={"Authorization": "Bearer opa-token"})
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=5):
            return True


@pytest.fixture(scope="module")
def opa(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("opa"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


def config(opa, **settings):
    url, headers = f"http://{opa.address}/v1/data/substrate/verdict", {"Authorization": "Bearer ${OPA_TOKEN}"}
    return {
        "functions": {"lab": ROOT / "tests" / "lab.py", "drive": Path(__file__).with_name("drive.py")},
        "opa": {"url": url, "headers": headers, "timeout": "20s"} | settings,
        "agents": {"ann": {"allow": ["lab.*", "drive.*"], "groups": "staff"}},
    }


@pytest.fixture(scope="module")
def shared(serve_for_module, opa):
    return serve_for_module(config(opa), env={"OPA_TOKEN": "opa-token"})


@pytest.fixture
def configured(shared, opa):
    def configured(**settings):
        shared.configure(config(opa, **settings))
        shared.admin("reload")
        return shared

    return configured


def ask(broker, value, **options):
    return broker.client("ann").call("lab.echo", {"value": value}, check=False, **options)


def test_it_allows_and_denies(configured):
    broker = configured()
    for answer in (True, "allow", {"then": "allow"}):
        assert ask(broker, {"answer": answer}).state == "succeeded"
    for answer in (False, "deny", {"then": "deny"}):
        assert ask(broker, {"answer": answer}).error.message.startswith("The rule opa denies")


def test_its_input_is_as_documented(configured):
    message = ask(configured(), "input").error.message
    assert '"agent":{"groups":["staff"],"name":"ann"},"args":{"value":"input"}' in message
    for fact in ('"tool":"lab.echo"', '"signed":true', '"involved":[]', '"dry":false', '"object":null', '"now":"2'):
        assert fact in message


def test_it_sees_the_schemas_defaults(configured):
    refusal = configured().client("ann").call("drive.delete", {"path": "a"}, check=False).error
    assert refusal.message.endswith('{"path":"a","recursive":true}')


def test_it_sees_every_digit(configured):
    body = b'{"path":"a","recursive":true,"size":1.123456789012345678901}'
    assert (
        configured()
        .client("ann")
        .call("lab.echo", b'{"value":%b}' % body, check=False)
        .error.message.endswith(body.decode())
    )


def test_it_holds_for_the_approvers_that_it_names(configured):
    broker = configured()
    held = ask(broker, {"answer": {"then": "hold", "approvers": ["operator"], "expires": "1h"}}, wait=False)
    assert held.state == "held"
    broker.admin("approve", id=held.id)
    assert broker.client("ann").wait(held.id).receipt.claims["held_by"] == ["opa"]


def test_an_undefined_or_malformed_verdict_refuses(configured):
    broker = configured()
    assert "undefined" in ask(broker, {}).error.message
    for answer in (
        1,
        None,
        [],
        {},
        "Allow",
        {"allow": True},
        {"then": "allow", "x": 1},
        {"then": "hold", "approvals": 0},
    ):
        assert "not a verdict" in ask(broker, {"answer": answer}).error.message


def test_concurrent_calls_each_get_their_own_verdict(configured):
    ann = configured().client("ann")
    with ThreadPoolExecutor(24) as pool:
        calls = pool.map(lambda n: ann.call("lab.echo", {"value": {"answer": n % 2 == 0}}, check=False), range(48))
    assert [call.state for call in calls] == ["succeeded", "refused"] * 24


def test_its_silence_refuses_until_it_is_back(configured, opa, tmp_path):
    def mark():
        return broker.client("ann").call("lab.mark", {"path": str(tmp_path / "marks")}, check=False)

    broker = configured(headers={})
    assert "HTTP 401" in mark().error.message
    configured(timeout="0.2s")
    opa.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer" in mark().error.message
    finally:
        opa.stop()
    configured()
    refusal = mark().error
    opa.start()
    assert "cannot be reached" in refusal.message
    assert refusal.retryable
    assert not (tmp_path / "marks").exists()
    assert mark().state == "succeeded"


def test_it_can_be_only_observed(configured):
    call = ask(configured(mode="observe"), {"answer": "deny"})
    assert (call.state, call.receipt.claims["observed"]) == ("succeeded", {"opa": "deny"})


@pytest.mark.parametrize(
    "settings",
    ["url: 'http://a'", "url: 'http://u:p@a/v1/data/x'", "url: 'http://a/v1/data/x', headers: {Authorization: abc}"],
)
def test_settings_that_would_fail_or_put_a_secret_in_the_store_are_turned_down(settings):
    with pytest.raises(SubstrateError, match=r"/x.yaml:1: opa\.(url|headers)"):
        parse_config(f"opa: {{{settings}}}".encode(), Path("/x.yaml"))


def test_a_delegated_call_needs_the_approvals_that_it_asks_of_each_party(configured):
    broker = configured()
    broker.enrol("lender", "lab.*")
    lender, ann = (load_key(broker.home / "keys" / f"{name}.pem") for name in ("lender", "ann"))
    verdicts = {"ann": {"then": "hold", "approvers": ["finance"], "approvals": 2}, "lender": "hold"}
    grant = Grant.issue(lender, ann.did, "lab.*", broker=broker.did)
    held = ask(broker, {"by_agent": verdicts}, grants=grant, wait=False)
    assert broker.admin("approve", id=held.id)["missing"] == {"opa": 2}
    for name in ("fay", "fred"):
        broker.enrol(name, "admin.approve", groups=["finance"]).call("admin.approve", {"id": held.id})
    assert broker.client("ann").wait(held.id).state == "succeeded"
