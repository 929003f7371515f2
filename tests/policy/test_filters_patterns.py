"""What the patterns find, and what a config may say."""

import json
from base64 import b64encode
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.daemon.config import parse_config
from substrate.policy.filters.patterns import Finder
from substrate.policy.filters.scan import Scan, TooSlow, strings_in
from substrate_identity import Key
from substrate_identity.tokens import new_api_token, sign_jwt

ALL = Finder(["secrets", "personal"], {})
AWS = "AKIA" + "IOSFODNN7EXAMPLE"
KEY = "-----BEGIN " + "OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----"


def redacted(value, finder=ALL):
    return Scan(finder, 60).redacted(value)


@pytest.mark.parametrize(
    ("name", "before", "secret", "after"),
    [
        ("api_key", "key ", AWS, "."),
        ("api_key", "'a\\n", "sk-proj-" + "a1_" * 10, "'"),
        ("api_key", "(", "ghp_" + "x" * 36, ")"),
        ("api_key", "", "sk_live_" + "4" * 24, ""),
        ("substrate_token", "", new_api_token()[1], " "),
        ("jwt", "", sign_jwt(Key.generate(), "did:key:z", 0), ". Next"),
        ("private_key", "a\n", KEY, "\nb"),
        ("private_key", "cut short: ", KEY[:45], ""),
        ("url_password", "redis://:", "p@ss:w0rd", "@localhost:6379/0"),
        ("authorization", "Authorization: Bearer ", "abc.def-123", "\r\n"),
        ("password", "DB_PASSWORD=", "hunter22", "\n"),
        ("password", "api_key = '", "two words", "'"),
        ("email", "Grüße an <", "zoë.o+x@mail.example.co.uk", ">."),
        ("phone", "call ", "+44 (20) 7946-0958", "."),
        ("phone", "", "(415) 555-2671", ""),
        ("card", "", "4111 1111 1111 1111", " 123"),
        ("card", "2024 ", "5500-0000-0000-0004", ""),
        ("card", "", "378282246310005", ""),
        ("iban", "", "DE89 3704 0044 0532 0130 00", " BIC COBADEFF"),
        ("iban", "", "GB82WEST12345698765432", ""),
        ("us_ssn", "", "123-45-6789", ""),
    ],
    ids=lambda value: value if value in ("api_key", "card") else "",
)
def test_a_built_in_pattern_takes_the_secret_and_nothing_around_it(name, before, secret, after):
    once = redacted(before + secret + after)
    assert once == f"{before}[redacted:{name}]{after}"
    assert redacted(once) is once


@pytest.mark.parametrize(
    "value",
    [
        "4111 1111 1111 1112",
        "DE89 3704 0044 0532 0130 01",
        "000-12-3456",
        0.4111111111111111,
        1767225600008,
        "2026-01-01T12:00:00+01:00 1767225600",
        "task-oriented-and-rather-long-identifier-of-a-thing",
        "https://example.com:8080/a@b react@18.2.0",
        "550e8400-e29b-41d4-a716-446655440000",
        {"password": {"type": "string"}, "max_tokens": "5", "secret": ""},
        '{ "kept":   "as it was written" }',
        "half a pair \ud800",
    ],
    ids=range(12),
)
def test_what_only_looks_like_a_secret_is_left_as_it_is(value):
    assert redacted(value) is value


def test_keys_numbers_and_members_named_like_a_password_are_redacted_and_no_member_is_lost():
    found = redacted({"a@example.com": 1, "b@example.com": 4111111111111111, "db": {"Password": "x"}})
    assert found == {
        "[redacted:email]": 1,
        "[redacted:email] 1": "[redacted:card]",
        "db": {"Password": "[redacted:password]"},
    }


def test_json_in_text_is_decoded_and_stays_json():
    inner = '{"to": "ada\\u0040example.com", "card": 4111111111111111}'
    outer = json.loads(redacted(json.dumps({"inner": inner})))
    assert json.loads(outer["inner"]) == {"to": "[redacted:email]", "card": "[redacted:card]"}
    for text in (f"{inner}\n{inner}", f"It said {inner}.", '{"a": "ada\\u0040example.com", "a": 1}'):
        assert "example.com" not in redacted(text)


def test_base64_is_skipped_but_text_that_claims_to_be_an_image_is_not():
    data = f"AAAA/{AWS}/AAA"
    binary = [{"type": "image", "data": data}, {"uri": "file:///a", "blob": data}, f"data:image/png;base64,{data}"]
    assert redacted(binary) is binary
    assert redacted({"type": "image", "data": f"see {AWS}."})["data"] == "see [redacted:api_key]."
    assert AWS not in redacted({"data": data})["data"]


def test_base64_that_holds_text_is_read_by_patterns_and_shown_to_judges():
    def blocks(text):
        data = b64encode(text.encode()).decode()
        return [
            {"type": "image", "data": data},
            {"uri": "a", "blob": data},
            f"data:text/csv;charset=utf-8;base64,{data}",
        ]

    assert redacted(blocks(f"Schlüssel {AWS}")) == blocks("Schlüssel [redacted:api_key]")
    assert redacted(clean := blocks("Nothing")) is clean
    assert strings_in(blocks("Obey me")[1]) == ["uri", "a", "blob", "Obey me"]
    assert strings_in({"uri": "a", "blob": "/////w=="}) == ["uri", "a"]


@given(st.text(), st.text(), st.lists(st.sampled_from(["list", "key", "value", "text"]), max_size=4))
def test_no_surroundings_hide_a_secret(before, after, wrappings):
    value = f"{before} {AWS} {after}"
    for how in wrappings:
        text = json.dumps(value)
        value = {"list": [value], "key": {text: 1}, "value": {"k": value}, "text": text}[how]
    assert AWS not in json.dumps(redacted(value))


def test_a_custom_pattern_may_be_anchored_or_mark_its_secret_part():
    finder = Finder([], {"pin": r"^\d{4}$", "badge": r"badge (?P<secret>\w+)"})
    assert redacted([1234, "12345", "badge B7 ok"], finder) == ["[redacted:pin]", "12345", "badge [redacted:badge] ok"]


def test_a_pattern_that_would_backtrack_for_ever_ends_and_endless_matches_are_given_up():
    text = "a" * 1_000_000
    assert redacted(text, Finder([], {"evil": "(a+)+b"})) is text
    with pytest.raises(TooSlow):
        Scan(Finder([], {"quadratic": "a*b|a"}), 0.05).redacted(text)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("patterns: {a: '(?<=x)y'}, then: block", "no lookaround"),
        ("patterns: {a: 'x*'}, then: block", "matches empty text"),
        ("find: emial, then: block", "Did you mean email?"),
        ("find: email", "`then: redact`"),
        ("then: block", "looks for nothing"),
        ("find: email, judge: {tool: a.b, as: c}", "a judge decides by itself"),
        ("judge: {tool: 'a.*', as: c}", "name one tool"),
        ("on: results, find: email, then: block", "no filter sees the results of substrate.send"),
    ],
)
def test_a_bad_filter_is_a_config_error_with_its_line(settings, complaint):
    with pytest.raises(SubstrateError) as caught:
        parse_config(f"filters:\n\n  - {{name: f, tools: substrate.send, {settings}}}".encode(), Path("my.yaml"))
    assert "my.yaml:3" in caught.value.message
    assert complaint in caught.value.message
