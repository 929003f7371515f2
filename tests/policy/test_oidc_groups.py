"""A token that does not show its holder's groups cannot slip past a rule that denies by group."""

import pytest

import substrate
from tests.adapters.mcp.oauth.identity import AUDIENCE, TOOLS, IdentityProvider

SOURCES = {"_claim_sources": {"src1": {"endpoint": "https://graph.test/users/1/getMemberObjects"}}}
OVERAGE = {"_claim_names": {"groups": "src1"}, **SOURCES}
IS_CONTRACTOR = "'contractors' in agent.groups"
ISSUERS = {
    "entra": {"groups": {"temps": "contractors"}},
    "roles": {"groups": {"temps": "contractors"}, "groups_claim": "roles"},
    "nested": {"groups": {"temps": "contractors"}, "groups_claim": "realm.roles"},
    "required": {"require": {"groups": "employees"}},
    "groupless": {},
}


@pytest.fixture(scope="module")
def call(serve_for_module, tmp_path_factory):
    (tools := tmp_path_factory.mktemp("tools") / "tools.py").write_text(TOOLS)
    with IdentityProvider() as provider:
        common = {"audience": AUDIENCE, "jwks_url": f"{provider.url}/keys", "enrol": True, "member_of": "staff"}
        broker = serve_for_module(
            {
                "functions": {"wiki": tools},
                "groups": {"staff": {"allow": "wiki.*"}, "contractors": {}},
                "rules": [{"name": "no-temps", "tools": "wiki.*", "when": IS_CONTRACTOR, "then": "deny"}],
                "oidc": {name: common | own | {"issuer": f"{provider.url}/{name}"} for name, own in ISSUERS.items()},
            }
        )

        def call(issuer, claims):
            token = provider.token(iss=f"{provider.url}/{issuer}", **claims)
            with substrate.Client(home=broker.home, token=token) as client:
                return client.call("wiki.hello").text

        yield call


@pytest.mark.parametrize(
    ("issuer", "claims", "cause"),
    [
        ("entra", OVERAGE, "`_claim_names` in place of `groups`. Entra ID does that for a user in over 200 groups"),
        ("entra", OVERAGE | {"groups": ["some"]}, "`_claim_names`"),
        ("entra", {"_claim_names": "groups"}, "`_claim_names`"),
        ("entra", {"hasgroups": True}, "`hasgroups` in place of `groups`"),
        ("entra", {"hasgroups": "true"}, "`hasgroups`"),
        ("entra", {"groups": {"temps": {}}}, "`groups` is not a list of names"),
        ("entra", {"groups": [{"name": "temps"}]}, "not a list of names"),
        ("entra", {"groups": "others, temps"}, "several in one string"),
        ("entra", {"groups": "others temps"}, "several in one string"),
        ("entra", {"groups": '["temps"]'}, "several in one string"),
        ("roles", OVERAGE, "in place of `roles`"),
        ("roles", {"_claim_names": {"roles": "src1"}, **SOURCES}, "in place of `roles`"),
        ("nested", {"_claim_names": {"realm": "src1"}, **SOURCES}, "in place of `realm.roles`"),
        ("nested", {"realm": '{"roles": ["temps"]}'}, "`realm.roles` is not a list of names"),
        ("required", OVERAGE, "the issuer left it out"),
    ],
)
def test_a_token_whose_groups_cannot_be_read_is_refused_with_the_cause(call, issuer, claims, cause):
    with pytest.raises(substrate.SubstrateError) as caught:
        call(issuer, claims)
    assert caught.value.reason == "UNAUTHENTICATED"
    assert cause in caught.value.message


@pytest.mark.parametrize(
    ("issuer", "claims"),
    [
        ("entra", {}),
        ("entra", {"groups": []}),
        ("entra", {"groups": "Other Team"}),
        ("entra", {"groups": ["others", 7], "_claim_names": {"address": "src1"}}),
        ("roles", OVERAGE | {"roles": ["readers"]}),
        ("groupless", OVERAGE),
    ],
)
def test_a_token_that_shows_all_the_groups_that_matter_is_admitted(call, issuer, claims):
    assert call(issuer, claims) == "hello"


@pytest.mark.parametrize("groups", ["temps", ["others", "temps"]])
def test_the_rule_denies_a_token_that_shows_the_group(call, groups):
    with pytest.raises(substrate.SubstrateError) as caught:
        call("entra", {"groups": groups})
    assert caught.value.reason == "DENIED"
