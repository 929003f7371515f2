"""Every listing is paged in one way."""

import pytest

WAITING = {"workflow": "waiting", "steps": {"go": {"signal": "go"}}}


@pytest.fixture(scope="module")
def operator(serve_for_module):
    broker = serve_for_module()
    broker.enrol("bob")
    operator = broker.client()
    for number in range(4):
        operator.conversations.open("request", {"requester": "operator", "responder": "bob"})
        operator.call("admin.workflow_run", {"workflow": WAITING}, wait=False)
        operator.memory.put(f"team/{number}", number)
        operator.memory.update("team/count", lambda count: (count or 0) + 1)
        operator.call("admin.reload")
    return operator


def test_a_tool_takes_a_cursor_if_and_only_if_it_gives_the_next(operator):
    def having(schema, field):
        return {tool["name"] for tool in operator.tools() if field in tool.get(schema, {}).get("properties", {})}

    assert having("inputSchema", "cursor") == having("outputSchema", "next") != set()
    assert having("inputSchema", "max") == {"substrate.receive", "substrate.peek"}


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("tool", "field", "arguments"),
    [
        ("admin.config_history", "loads", {}),
        ("admin.conversation_list", "conversations", {}),
        ("admin.workflow_list", "runs", {}),
        ("substrate.memory_history", "changes", {"key": "team/count"}),
        ("substrate.memory_list", "keys", {"prefix": "team/"}),
    ],
)
def test_the_pages_make_up_the_listing_and_none_is_empty(operator, tool, field, arguments, limit):
    whole, cursor = operator.call(tool, arguments).value[field], None
    assert len(whole) >= 4
    for start in range(0, len(whole), limit):
        page = operator.call(tool, arguments | {"limit": limit, "cursor": cursor}).value
        cursor = page["next"]
        assert (page[field], cursor is None) == (whole[start : start + limit], start + limit >= len(whole))
