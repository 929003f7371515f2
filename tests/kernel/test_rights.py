import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate.base.names import fit_name, is_name
from substrate.config.types import check_pattern
from substrate.kernel.agents.rights import Rights


@pytest.mark.parametrize(
    ("pattern", "tool", "thing", "allowed"),
    [
        ("files.read_*", "files.read_file", None, True),
        ("files.read_*", "files.write_file", None, False),
        ("files.read", "files.read\n", None, False),
        ("files.*", "filesX.read", None, False),
        ("*", "files.read", "anything", True),
        ("*", "admin.agent_add", None, False),
        ("*.*", "admin.agent_add", None, False),
        ("a*.*", "admin.agent_add", None, False),
        ("admin.*", "admin.agent_add", None, True),
        ("substrate.send:bob", "substrate.send", "bob", True),
        ("substrate.send:bob", "substrate.send", "bobby", False),
        ("substrate.send:bob", "substrate.send", None, False),
        ("substrate.memory_*:team/*", "substrate.memory_put", "team/plan", True),
    ],
)
def test_what_a_pattern_allows(pattern, tool, thing, allowed):
    assert Rights([pattern]).allows(tool, thing) is allowed


@pytest.mark.parametrize(
    ("uri", "allowed"),
    [
        ("file:///docs/a.txt", True),
        ("FILE:///%64ocs/./sub/../a.txt", True),
        ("file:///docs/../etc/passwd", False),
        ("file:///docs/%2e%2e/etc/passwd", False),
        ("file:///docs/..%2Fetc/passwd", False),
        ("file:///docs/%252e%252e/etc/passwd", False),
        ("file:///docs//../etc/passwd", False),
        ("file:///docs/..\\etc", False),
        ("file:///docs/.\t./etc", False),
        ("file:///docs/../etc?/../docs/x", False),
        ("file:///docs/..%2Fetc/passwd?/../../docs/x", False),
        ("file:///etc%2F..%2Fdocs/a", False),
    ],
)
def test_a_uri_is_normalised_before_it_is_matched(uri, allowed):
    assert Rights(["files.resources/read:file:///docs/*"]).allows("files.resources/read", uri) is allowed


@given(st.text("admin.*?[]!_", min_size=1).filter(lambda pattern: not pattern.startswith("admin.")))
def test_only_a_pattern_that_begins_with_admin_reaches_an_administrative_tool(pattern):
    assert not Rights([pattern]).names("admin.a")


@pytest.mark.parametrize("pattern", ["", "files", "a.b, c.d", "a.b:", ":x"])
def test_a_pattern_that_cannot_mean_what_was_intended_is_refused(pattern):
    with pytest.raises(ValueError, match=r"not a right|matches no tool"):
        check_pattern(pattern)


@given(st.text())
def test_any_text_maps_to_a_name_that_then_stays(text):
    assert is_name(name := fit_name(text))
    assert fit_name(name) == name


@pytest.mark.parametrize(
    ("held", "pattern", "included"),
    [
        ("files.*", "files.read_*", True),
        ("files.*", "files.[rw]*:x", True),
        ("files.read_?", "files.read_a", True),
        ("admin.*:bot-*", "admin.agent_add:bot-a*", True),
        ("files.read_*", "files.*", False),
        ("files.?", "files.*", False),
        ("files.*a*", "files.[ab]", False),
        ("*", "admin.*", False),
        ("admin.*:*", "admin.agent_allow", False),
        ("r.read:file:///a/*", "r.read:file:///a/b/*", True),
        ("r.read:file:///a/*", "r.read:file:///a/%2e%2e/*", False),
    ],
)
def test_a_right_includes_only_the_patterns_that_it_plainly_contains(held, pattern, included):
    assert Rights([held]).includes(pattern) is included
