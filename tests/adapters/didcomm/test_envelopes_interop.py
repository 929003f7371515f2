"""Envelopes both ways between the product and npm's didcomm-node."""

import time

import pytest

from substrate_adapters.didcomm.dids import Service
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.seal import FORWARD, route, sign
from substrate_adapters.didcomm.envelopes.unseal import prior_of
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.wallets import Wallet, offline

pytestmark = pytest.mark.anyio

TYPE, BODY = "https://example.org/notes/1.0/note", {"text": "é", "n": 2**60 + 1}
CIPHERS = {"A256CBC-HS512": "A256cbcHs512EcdhEsA256kw", "A256GCM": "A256gcmEcdhEsA256kw", "XC20P": "Xc20pEcdhEsA256kw"}


@pytest.fixture(scope="module")
def peers():
    with Peers() as started:
        yield started


@pytest.mark.parametrize("method", ["key", "peer2", "peer4"])
@pytest.mark.parametrize("curve", ["X25519", "P-256"])
@pytest.mark.parametrize("mode", ["anoncrypt", "anoncrypt-signed", "authcrypt", "authcrypt-signed"])
async def test_each_kind_of_envelope_is_understood_in_both_directions(peers, method, curve, mode):
    peer, us = peers.new(method=method, curve=curve), Wallet(curve, curve)
    authcrypt, signs = mode.startswith("auth"), mode.endswith("signed")

    opened = await us.unpack(peer.pack(us.did, TYPE, BODY, mode=mode), now=time.time())
    assert (opened.message.body, opened.authcrypted, opened.signed) == (BODY, authcrypt, signs)
    assert opened.sender == (peer.did if authcrypt or signs else None)

    message = Message(type=TYPE, body=BODY, sender=us.did)
    theirs = peer.unpack(await us.pack(message, peer.did, sender=us.did if authcrypt else None, sign=signs))
    assert theirs["body"] == BODY
    assert (theirs.metadata["authenticated"], theirs.metadata["non_repudiation"]) == (authcrypt or signs, signs)


@pytest.mark.parametrize("enc", CIPHERS)
async def test_a_hidden_sender_is_understood_in_both_directions_with_each_cipher(peers, enc):
    peer, us = peers.new(), Wallet()
    data = peer.pack(us.did, TYPE, BODY, protect_sender=True, enc_alg_anon=CIPHERS[enc])
    assert (await us.unpack(data, now=time.time())).sender == peer.did
    metadata = peer.unpack(await us.pack(Message(type=TYPE), peer.did, hide_sender=True, enc=enc)).metadata
    assert (metadata["encrypted_from_kid"], metadata["enc_alg_anon"]) == (us.method(2).id, CIPHERS[enc])


@pytest.mark.parametrize("curve", ["Ed25519", "P-256", "secp256k1"])
async def test_every_signature_of_ours_is_accepted(peers, curve):
    peer, us = peers.new(), Wallet(signing=curve)
    for _ in range(12):  # half of all ECDSA signatures have a high s
        data = await sign(Message(type=TYPE), sender=us.did, resolver=offline(), secrets=us)
        assert peer.unpack(data).metadata["sign_from"] == us.method(1).id


async def test_their_from_prior_is_accepted(peers):
    old, new, us = peers.new(), peers.new(), Wallet()
    opened = await us.unpack(new.pack(us.did, TYPE, {}, from_prior=old.from_prior(new)), now=time.time())
    assert await prior_of(opened.message, offline(), now=time.time()) == old.did


async def test_forwards_are_understood_in_both_directions(peers):
    mediator, us = peers.new(uri="https://m.test"), Wallet()
    peer = peers.new(mediator=mediator.did)
    [found] = await route(await us.pack(Message(type=TYPE, body=BODY), peer.did), peer.did, offline())
    forward = mediator.unpack(found.data)
    assert (found.uri, forward["type"], forward["body"]) == ("https://m.test", FORWARD, {"next": peer.did})
    assert peer.unpack(forward["attachments"][0]["data"]["json"])["body"] == BODY

    behind = Wallet(services=[Service("https://us.test", (us.method(2).id,))])
    opened = await us.unpack(peer.pack(behind.did, TYPE, BODY, forward=True))
    assert (opened.message.type, opened.message.body) == (FORWARD, {"next": behind.did})
