"""Resolving DIDs. A did:web is served by a loopback server of the test's own."""

import base64
import json
import threading

import base58
import did_peer_4
import pytest

from substrate.store.outgoing.guard import Guard
from substrate_adapters.didcomm import resolver
from substrate_adapters.didcomm.dids import DidError, Service, derive_key, multikey, parse_document, short_form
from substrate_adapters.didcomm.resolver import Resolver, peer2, resolve_offline
from tests.adapters.didcomm.wallets import new_key, offline
from tests.adapters.mcp.oauth.sites import Site, certificate

pytestmark = pytest.mark.anyio

DID, URI = "did:example:alice", "https://alice.test/didcomm"
SIGNING, AGREEMENT = new_key("Ed25519"), new_key("X25519")
CURVES = ["Ed25519", "X25519", "P-256", "P-384", "P-521"]
KEYS = {
    "verificationMethod": [{"id": "#a", "type": "Multikey", "publicKeyMultibase": multikey(SIGNING)}],
    "authentication": ["#a"],
    "keyAgreement": [{"id": "#b", "type": "Multikey", "publicKeyMultibase": multikey(AGREEMENT)}],
}


def keys_of(document):
    return [(method.id, multikey(method.key)) for method in document.authentication + document.key_agreement]


def our_keys(did, names="ab"):
    return [(f"{did}#{name}", multikey(key)) for name, key in zip(names, [SIGNING, AGREEMENT], strict=True)]


@pytest.mark.parametrize("curve", CURVES)
def test_a_seed_always_gives_the_same_private_key_and_another_seed_another(curve):
    one, again, other = (derive_key(seed, curve) for seed in [bytes(32), bytes(32), b"\xff" * 32])
    assert one.is_private and one.curve_name == curve
    assert multikey(one) == multikey(again) != multikey(other)


def test_a_peer2_did_holds_its_keys_and_services_in_order():
    services = (Service(URI), Service("https://mediator.test", ("did:example:m#k",), ("didcomm/v2", "other")))
    did = peer2([SIGNING], [AGREEMENT], services)
    assert did == peer2([SIGNING], [AGREEMENT], services)
    assert did.startswith(f"did:peer:2.V{multikey(SIGNING)}.E{multikey(AGREEMENT)}.S")
    assert keys_of(resolve_offline(did)) == our_keys(did, ["key-1", "key-2"])
    assert resolve_offline(did).services == services


def test_a_peer2_did_of_an_early_agent_may_list_its_services_in_one_padded_element():
    listed = json.dumps([{"t": "dm", "s": URI, "r": ["did:example:m#k"]}, {"t": "dm", "s": f"{URI}/2"}])
    encoded = base64.urlsafe_b64encode(listed.encode().ljust(199)).decode()
    assert encoded.endswith("=")
    document = resolve_offline(f"did:peer:2.E{multikey(AGREEMENT)}.S{encoded}")
    assert document.services == (Service(URI, ("did:example:m#k",)), Service(f"{URI}/2"))


async def test_a_short_peer4_did_resolves_only_to_the_long_form_that_has_its_hash():
    long, other = did_peer_4.encode(KEYS), did_peer_4.encode({"authentication": []})
    short = short_form(long)
    forged = f"{short}:{other.rpartition(':')[2]}"

    def knowing(answer):
        async def long_form(_):
            return answer

        return offline(long_form=long_form)

    assert (short, short_form(short), short_form(DID)) == (did_peer_4.encode_short(KEYS), short, DID)
    assert keys_of(await offline().resolve(long)) == our_keys(long)
    assert keys_of(await knowing(long).resolve(short)) == our_keys(short)
    for lookup in [offline(), knowing(None), knowing(other), knowing(forged)]:
        with pytest.raises(DidError, match=r"long form|its hash"):
            await lookup.resolve(short)


@pytest.mark.parametrize(
    ("did", "words"),
    [
        ("alice", "not a DID"),
        (f"did:key:{multikey(SIGNING)}\n", "not a DID"),
        (f"did:key:{multikey(SIGNING)}#k", "not a DID"),
        pytest.param("did:key:z" + "2" * 9000, "at most 8192", id="long"),
        (f"did:key:{multikey(SIGNING)[:-1]}", "damaged"),
        ("did:key:z" + base58.b58encode(b"\xed\x01" + bytes(32)).decode(), "damaged"),
        ("did:key:z" + base58.b58encode(b"\x80\x24\x02" + b"\xff" * 32).decode(), "damaged"),
        ("did:peer:2.Xz6Mk", "damaged"),
        ("did:peer:2.SNw", "damaged"),
        ("did:ion:abc", "not supported"),
        ("did:web:user%40host.test", "no web address"),
        ("did:web:host.test:..:secret", "no web address"),
        ("did:web:host.test%3A99999", "no web address"),
    ],
)
async def test_a_bad_did_is_refused_for_good_with_its_fault(did, words):
    with pytest.raises(DidError, match=words) as caught:
        await offline().resolve(did)
    assert not caught.value.transient


@pytest.mark.parametrize(
    ("purpose", "key", "old", "new"),
    [
        ("authentication", SIGNING, "Ed25519VerificationKey2018", "Ed25519VerificationKey2020"),
        ("keyAgreement", AGREEMENT, "X25519KeyAgreementKey2019", "X25519KeyAgreementKey2020"),
    ],
    ids=["signing", "agreement"],
)
def test_every_encoding_of_a_key_is_read_and_the_unusable_are_skipped(purpose, key, old, new):
    raw = base58.b58encode(key.public_key.public_bytes_raw()).decode()
    usable = [
        {"type": "JsonWebKey2020", "publicKeyJwk": key.as_dict(private=True)},
        {"type": "Multikey", "publicKeyMultibase": multikey(key)},
        {"type": new, "publicKeyMultibase": multikey(key)},
        {"type": new, "publicKeyMultibase": f"z{raw}"},
        {"type": old, "publicKeyBase58": raw},
    ]
    unusable = [
        {"type": "JsonWebKey2020", "publicKeyJwk": {"kty": "RSA", "n": "AQAB", "e": "AQAB"}},
        {"type": "Bls12381G2Key2020", "publicKeyBase58": raw},
        {"type": "Multikey", "publicKeyMultibase": multikey(AGREEMENT if key is SIGNING else SIGNING)},
        {"id": "did:example:bob#k", "type": "Multikey", "publicKeyMultibase": multikey(key)},
    ]
    entries = [{"id": f"#{number}"} | entry for number, entry in enumerate(usable + unusable)]
    references = [f"{DID}#0", *(entry["id"] for entry in entries[1:]), "#missing"]
    for members in [{purpose: entries}, {"verificationMethod": entries, purpose: references}]:
        document = parse_document(DID, {"id": DID} | members)
        assert keys_of(document) == [(f"{DID}#{number}", multikey(key)) for number in range(len(usable))]
        assert not any(method.key.is_private for method in document.authentication + document.key_agreement)


@pytest.mark.parametrize(
    ("entry", "services"),
    [
        ({"serviceEndpoint": URI, "routingKeys": ["#m"]}, [Service(URI, (f"{DID}#m",))]),
        ({"serviceEndpoint": {"uri": URI, "accept": ["didcomm/v2"]}}, [Service(URI)]),
        ({"serviceEndpoint": [{"uri": URI}, "did:example:m"]}, [Service(URI), Service("did:example:m")]),
        ({"type": ["DIDCommMessaging"], "serviceEndpoint": URI}, [Service(URI)]),
        ({"serviceEndpoint": [URI] * 50}, [Service(URI)] * 8),
        ({"serviceEndpoint": {"uri": URI, "accept": ["didcomm/aip2;env=rfc19"]}}, []),
        ({"serviceEndpoint": {"uri": URI, "routingKeys": ["no DID"]}}, []),
        ({"type": "LinkedDomains", "serviceEndpoint": URI}, []),
    ],
)
def test_services_are_read_in_each_of_their_shapes(entry, services):
    document = parse_document(DID, {"id": DID, "service": [{"type": "DIDCommMessaging"} | entry]})
    assert list(document.services) == services


class Web:
    def __init__(self, site):
        self.site, self.allow, self.now = site, [site.url], 0
        self.did = f"did:web:{site.url.partition('//')[2].replace(':', '%3A')}"
        self.resolve = Resolver(Guard(lambda: self.allow), clock=lambda: self.now).resolve

    def serve(self, reply):
        self.site.routes["/.well-known/did.json"] = lambda _: reply


@pytest.fixture
def host():
    with Site() as site:
        yield Web(site)


async def test_a_web_did_is_fetched_over_https_from_its_path(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(path := certificate(tmp_path, "localhost")))
    with Site(path) as site:
        host = Web(site)
        did = f"{host.did}:users:alice"
        site.routes["/users/alice/did.json"] = lambda _: {"id": did} | KEYS
        assert keys_of(await host.resolve(did)) == our_keys(did)


@pytest.mark.parametrize(("allow", "words"), [([], "outgoing.allow"), (["127.0.0.1/32"], "cannot be resolved")])
async def test_plain_http_is_not_used_unless_that_very_origin_is_listed(host, allow, words):
    host.serve({"id": host.did})
    host.allow = allow
    with pytest.raises(DidError, match=words) as caught:
        await host.resolve(host.did)
    assert (host.site.seen, caught.value.transient) == ([], bool(allow))


async def test_a_document_is_kept_for_minutes_and_a_failure_for_seconds(host):
    host.serve((503, b""))
    for _ in range(2):
        with pytest.raises(DidError, match="503") as caught:
            await host.resolve(host.did)
        assert caught.value.transient
    assert len(host.site.seen) == 1

    host.serve({"id": host.did} | KEYS)
    host.now += resolver.FAILURE_KEPT_FOR
    assert keys_of(await host.resolve(host.did)) == our_keys(host.did)
    host.serve({"id": host.did})
    host.now += resolver.KEPT_FOR - 1
    assert keys_of(await host.resolve(host.did)) == our_keys(host.did)
    host.now += 1
    assert keys_of(await host.resolve(host.did)) == []


async def test_the_oldest_document_leaves_a_full_cache(host, monkeypatch):
    monkeypatch.setattr(resolver, "MOST_KEPT", 2)
    resolve = Resolver(Guard(lambda: host.allow)).resolve
    for name in "abcca":
        host.site.routes[f"/{name}/did.json"] = lambda _, name=name: {"id": f"{host.did}:{name}"}
        await resolve(f"{host.did}:{name}")
    assert [seen.path[1] for seen in host.site.seen] == list("abca")


@pytest.mark.parametrize(
    ("reply", "words"),
    [({"id": DID}, "`id`"), (b"<html>", "JSON object"), ((404, b""), "404"), (b" " * 70_000, "more than 64")],
    ids=["another's", "html", "missing", "large"],
)
async def test_an_answer_that_is_not_the_dids_document_is_refused(host, reply, words):
    host.serve(reply)
    with pytest.raises(DidError, match=words):
        await host.resolve(host.did)


async def test_a_host_that_stalls_is_given_up_for_now(host, monkeypatch):
    monkeypatch.setattr("substrate_adapters.didcomm.resolver._FETCH_SECONDS", 0.1)
    release = threading.Event()
    host.site.routes["/.well-known/did.json"] = lambda _: release.wait(20)
    with pytest.raises(DidError, match="did not answer") as caught:
        await host.resolve(host.did)
    release.set()
    assert caught.value.transient
