"""A grant's bytes, and what can be told from them with no broker."""

import hashlib
import json
import re
import textwrap
from base64 import urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from substrate import Grant, Key
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.agents.vouched import Vouched
from substrate.model.envelope import REQUEST_TYPE
from substrate.model.lineage import Lineage
from substrate.policy.grants.chain import Chain
from substrate_identity import IdentityError, Signed
from substrate_identity.grants import GRANT_TYPE, sign_link
from tests.harness import ROOT

BROKER, ALICE, BOB, CAROL = (Key.from_seed(bytes([number]) * 32) for number in range(4))
TERMS = {"broker": BROKER.did, "allow": ["lab.*"], "expires_ms": 2**42, "nonce": "0"}
FIRST = TERMS | {"issuer": ALICE.did, "holder": BOB.did, "onward": True}
PARENT = Grant.parse("sbg_" + sign_link(ALICE, FIRST))
SECOND = TERMS | {"issuer": BOB.did, "holder": CAROL.did, "parent": PARENT.id}


def spelled(*parts):
    return ".".join(urlsafe_b64encode(part).rstrip(b"=").decode() for part in parts)


def raw(payload, kind=GRANT_TYPE):
    return "sbg_" + spelled(payload.encode(), Signed.by(ALICE, kind, payload.encode()).signature)


def test_the_manuals_vector_follows_from_its_words_alone():
    block = re.search(r"```vector\n(.*?)```", (ROOT / "docs/guides/govern/delegation.md").read_text(), re.DOTALL)[1]
    vector, links = dict(line.split(maxsplit=1) for line in block.splitlines()), []
    for which in ("first", "second"):
        payload = vector[f"{which}_payload"].encode()
        signed = b"DSSEv1 39 application/vnd.substrate.grant.v1+json %d %b" % (len(payload), payload)
        key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(vector[f"{which}_seed"]))
        links.append(spelled(payload, key.sign(signed)))
        assert hashlib.sha256(payload).hexdigest()[:32] == vector[f"{which}_id"]
    assert vector["grant"] == "sbg_" + "~".join(links)
    assert [link.id for link in Grant.parse(vector["grant"]).links] == [vector["first_id"], vector["second_id"]]


FAULTY = {
    "signed by another key": ("sbg_" + sign_link(CAROL, FIRST), "not made by"),
    "signed as a request": (raw(json.dumps(FIRST), REQUEST_TYPE), "not made by"),
    "a member twice": (raw(json.dumps(FIRST)[:-1] + ', "allow": ["*"]}'), "strict JSON"),
    "a lone surrogate": (raw(json.dumps(FIRST | {"when": "\ud800"})), "strict JSON"),
    "an unknown member": (raw(json.dumps(FIRST | {"not_before": 1})), "does not know"),
    "an empty condition": (raw(json.dumps(FIRST | {"when": ""})), "empty"),
    "no patterns": (raw(json.dumps(FIRST | {"allow": []})), "1 to 32"),
    "a negative budget": (raw(json.dumps(FIRST | {"budget": "-1"})), "budget"),
    "no end": (raw(json.dumps(FIRST | {"expires_ms": 10**30})), "expire"),
    "not an object": (raw("[]"), "an object"),
    "its top cut off": ("sbg_" + sign_link(BOB, SECOND), "lacks the links above"),
    "another parent": (f"{PARENT}~" + sign_link(BOB, SECOND | {"parent": "0" * 32}), "not made under"),
    "another broker": (f"{PARENT}~" + sign_link(BOB, SECOND | {"broker": ALICE.did}), "another broker"),
    "passed on by a stranger": (f"{PARENT}~" + sign_link(BROKER, SECOND | {"issuer": BROKER.did}), "No other key"),
    "passed back up": (f"{PARENT}~" + sign_link(BOB, SECOND | {"holder": ALICE.did}), "back to anyone"),
    "cut short": (f"{PARENT}~" + sign_link(BOB, SECOND)[:-5], "not a whole grant"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_faulty_grant_is_refused_with_its_cause(fault):
    text, cause = FAULTY[fault]
    with pytest.raises(IdentityError, match=cause):
        Grant.find(text)


def test_only_a_grant_that_says_so_can_be_passed_on_and_never_for_longer():
    closed, open_ = (Grant.issue(ALICE, BOB.did, "lab.*", broker=BROKER.did, onward=said) for said in (False, True))
    with pytest.raises(IdentityError, match="may not be passed on"):
        Grant.issue(BOB, CAROL.did, "lab.*", parent=closed)
    above, below = Grant.issue(BOB, CAROL.did, "lab.*", parent=open_, ttl=10**6).links
    assert below.expires_ms == above.expires_ms


def test_a_chain_is_bounded_in_links_and_in_size():
    keys, grant = [Key.generate() for _ in range(10)], None
    for count in range(8):
        grant = Grant.issue(keys[count], keys[count + 1].did, "*", broker=BROKER.did, parent=grant, onward=True)
    with pytest.raises(IdentityError, match="at most"):
        Grant.issue(keys[8], keys[9].did, "*", parent=grant)
    with pytest.raises(IdentityError, match="at most"):
        Grant.issue(ALICE, BOB.did, ["lab." + "x" * 1000] * 10, broker=BROKER.did)


def test_a_grant_is_found_as_people_paste_it_but_not_among_others():
    grant = Grant.issue(BOB, CAROL.did, "lab.*", parent=PARENT)
    for pasted in (f'"{grant}"', f"```text\n{grant}\n```\nRegards", "\r\n ".join(textwrap.wrap(grant.text, 70))):
        assert Grant.find(pasted) == grant
    with pytest.raises(IdentityError, match="several"):
        Grant.find(f"{grant}\n{PARENT}")


def test_a_chain_does_not_widen_an_oidc_token_that_is_good_for_one_provider():
    keys = {"alice": ALICE, "bob": BOB}
    agents = {name: Agent(name, key.did, "active", False, (), (), 0, Rights(["*"])) for name, key in keys.items()}
    roster = Roster(agents, key_owners={key.did: name for name, key in keys.items()})
    chain = Chain.of(Grant.issue(ALICE, BOB.did, "*", broker=BROKER.did).text, Lineage.of(BROKER.did), roster)
    rights = chain.rights(roster, Caller("bob", "mcp", vouched=Vouched("idp", None, "bob", 0, (), ("lab",))))
    assert (rights.allows("lab.echo"), rights.allows("billing.refund")) == (True, False)
