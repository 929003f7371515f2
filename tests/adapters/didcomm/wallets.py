"""Parties whose keys a test holds, for the product's own envelopes."""

import itertools

from joserfc.jwk import ECKey

from substrate.store.outgoing.guard import Guard
from substrate_adapters.didcomm.dids import Method, derive_key
from substrate_adapters.didcomm.envelopes.seal import pack
from substrate_adapters.didcomm.envelopes.unseal import unpack
from substrate_adapters.didcomm.resolver import Resolver, peer2

NOW = 1_800_000_000
_seeds = (number.to_bytes(32) for number in itertools.count())


async def _nowhere(*_):
    raise OSError("this test has no network")


class _NoNetwork(Guard):
    async def fetch(self, url, **options):
        """No name resolves. An address, which needs no resolving, is replaced by a name."""
        return await super().fetch("https://nowhere.test/", **options)


def offline(**options):
    return Resolver(_NoNetwork(list, _nowhere, _nowhere), **options)


def new_key(curve):
    return ECKey.generate_key(curve) if curve == "secp256k1" else derive_key(next(_seeds), curve)


class Wallet:
    """A did:peer:2 with one signing key, then a key-agreement key for each of `curves`."""

    def __init__(self, *curves, signing="Ed25519", services=()):
        signer, *others = keys = [new_key(curve) for curve in (signing, *(curves or ["X25519"]))]
        self.did = peer2([signer], others, services)
        self.keys = {f"{self.did}#key-{number}": key for number, key in enumerate(keys, 1)}

    def method(self, number):
        return Method(kid := f"{self.did}#key-{number}", self.keys[kid])

    async def private_key(self, kid):
        return self.keys.get(kid)

    async def pack(self, message, to, **options):
        return await pack(message, to=to, resolver=offline(), secrets=self, **{"sender": self.did} | options)

    async def unpack(self, data, now=NOW):
        return await unpack(data, offline(), self, now=now)
