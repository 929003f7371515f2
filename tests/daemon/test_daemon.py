import datetime
import json
import signal
import ssl
import urllib.request

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import eventually
from tests.raw import LAB, refusal, start

FREE_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]


def get(url, context=None):
    handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)]
    with urllib.request.build_opener(*handlers).open(url, timeout=10) as response:
        return json.load(response)


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB, store=None)


def test_status_gives_the_did_both_addresses_and_the_providers(broker):
    status = broker.json("status", "--wait")
    assert (status["did"], status["grpc"]) == (broker.did, broker.address)
    assert [(provider["name"], provider["state"]) for provider in status["providers"]] == [("lab", "ready")]
    assert get(status["http"] + "/healthz") == {"status": "ok"}


def test_a_second_start_on_the_same_home_store_or_port_is_refused(broker, tmp_path):
    elsewhere = ["--home", tmp_path / "home"]
    http = broker.http.removeprefix("http://")
    attempts = {
        f"(process {broker.process.pid}) is already using the home": FREE_PORTS,
        "is already using the store": [*FREE_PORTS, *elsewhere, "--store", f"sqlite:{broker.home / 'substrate.db'}"],
        "Choose another address with --grpc": ["--grpc", broker.address, "--http", "127.0.0.1:0", *elsewhere],
        "Choose another address with --http": ["--grpc", "127.0.0.1:0", "--http", http, *elsewhere],
    }
    for complaint, flags in attempts.items():
        assert complaint in broker.run("serve", *flags, status=1).stderr
    assert broker.client().call("lab.echo").state == "succeeded"


def test_an_address_beyond_loopback_needs_tls_or_a_waiver(broker, tmp_path):
    flags = ["--home", tmp_path, "--grpc", "192.0.2.1:0", "--http", "127.0.0.1:0"]
    assert "--insecure" in broker.run("serve", *flags, status=2).stderr


def test_a_bad_or_missing_config_stops_the_start_with_its_place(broker, tmp_path):
    (tmp_path / "bad.yaml").write_text("caps:\n  bodyy: 1\n")
    flags = [*FREE_PORTS, "--home", tmp_path / "home"]
    assert "bad.yaml:2: caps.bodyy: unknown key" in broker.run("serve", tmp_path / "bad.yaml", *flags, status=2).stderr
    assert "No such file" in broker.run("serve", tmp_path / "none.yaml", *flags, status=2).stderr


def test_a_store_is_never_opened_under_another_key(serve, new_store):
    broker = serve(store=new_store())
    broker.stop()
    (broker.home / "keys" / "broker.pem").unlink()
    assert f"belongs to the broker {broker.did}" in broker.run("serve", *FREE_PORTS, *broker.args, status=1).stderr
    assert not (broker.home / "keys" / "broker.pem").exists()


def test_a_reload_applies_a_good_edit_and_keeps_the_old_config_after_a_bad_one(serve, gate):
    broker = serve(LAB)
    client, lab = broker.client(), LAB["functions"]["lab"]
    running = start(client, "lab.until", gate=gate)

    broker.configure({"functions": {"My Lab": lab}, "grpc": "127.0.0.1:1"})
    warnings = broker.run("reload").stderr
    assert "its tools are called My-Lab.TOOL" in warnings
    assert "grpc: this change takes effect at the next start" in warnings
    good = client.call("My-Lab.echo").receipt.claims["config_hash"]
    assert refusal(lambda: client.call("lab.echo")).reason == "NOT_ALLOWED"
    gate.touch()
    assert client.wait(running).value == "done"

    for bad, complaint in [
        ("functions:\n  a: [1]\n", "substrate.yaml:2: functions.a"),
        (f"agents: {{newcomer: }}\nfunctions:\n  operator: {lab}\n", "substrate.yaml:3: functions.operator: an agent"),
    ]:
        broker.configure(bad)
        assert complaint in broker.run("reload", status=2).stderr
    broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: "The old config stays" in broker.log)
    assert client.call("My-Lab.echo").receipt.claims["config_hash"] == good
    assert [agent["name"] for agent in broker.admin("agent_list")["agents"]] == ["operator"]

    broker.configure(LAB)
    broker.process.send_signal(signal.SIGHUP)
    eventually(lambda: client.call("lab.echo", check=False).state == "succeeded")


def test_a_disabled_provider_stays_off_across_a_restart(serve):
    broker = serve(LAB)
    assert broker.json("provider", "disable", "lab")["state"] == "disabled"
    broker.stop()
    broker.start()
    assert "is disabled" in refusal(lambda: broker.client().call("lab.echo")).message
    assert broker.json("provider", "enable", "lab")["state"] == "ready"
    assert broker.client().call("lab.echo").state == "succeeded"


def test_logs_are_json_on_request_and_foreign_text_stays_on_its_line(serve):
    plain, as_json = serve(), serve(args=["--log-format", "json"])
    for broker in (plain, as_json):
        broker.client().call("x\n\x1b[2Jforged", check=False)
        broker.stop()
    assert "Refused x\\n\\x1b[2Jforged to operator" in plain.log
    messages = [json.loads(line)["message"] for line in as_json.log.splitlines()]
    assert "Refused x\n\x1b[2Jforged to operator: NOT_ALLOWED" in messages


@pytest.fixture
def tls(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {"cert": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}


def test_both_listeners_speak_tls(serve, tls):
    broker = serve(LAB | {"tls": tls})
    by_name = broker.address.replace("127.0.0.1", "localhost")
    assert broker.json("call", "lab.echo")["state"] == "succeeded"
    assert broker.client(url=f"grpcs://{by_name}", ca=tls["cert"]).call("lab.echo").state == "succeeded"
    for url in (f"grpc://{by_name}", f"grpcs://{by_name}"):
        assert refusal(broker.client(url=url).info).reason == "BROKER_UNREACHABLE"
    context = ssl.create_default_context(cafile=tls["cert"])
    assert get(broker.http.replace("127.0.0.1", "localhost") + "/healthz", context) == {"status": "ok"}


def test_a_certificate_without_its_key_is_named_in_the_config(serve, tls):
    broker = serve({"tls": tls | {"key": tls["cert"]}}, start=False)
    assert (
        "tls: these are not a certificate and its" in broker.run("serve", broker.config, *FREE_PORTS, status=2).stderr
    )
