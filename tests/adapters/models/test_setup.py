"""Adding a model, and the test server's own fidelity."""

import openai
import pytest

from tests.adapters.models.server import Fail, ModelServer, Say


def test_a_model_is_added_and_asked_from_the_command_line(serve):
    broker = serve(env={"MODEL_KEY": "sk-0123456789"})
    with ModelServer(lambda request: f"You said {request.prompt}", key="sk-0123456789") as server:
        add = ["model", "add", "llm", server.url, "tiny", "--prices", "0.15", "0.60", "--max-tokens", "50", "--api-key"]
        assert "single quotes" in broker.run(*add, "sk-0123456789", status=2).stderr
        assert "ready, with 2 tools" in broker.run(*add, "${MODEL_KEY}").stdout
        assert "You said hello" in broker.run("call", "llm.ask", '{"prompt": "hello"}').stdout
    assert server.requests[0].body["max_tokens"] == 50


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fallback": "spar"}, "Did you mean spare?"),
        ({"fallback": "llm"}, "must be another"),
        ({"url": "localhost:11434"}, "does not begin with https://"),
        ({"prices": {"input": -1, "output": 1}}, "prices.input"),
        ({"prices": {"input": "$1", "output": 1}}, "prices.input"),
        ({"defaults": {"stream": False}}, "`stream` is for the broker"),
    ],
)
def test_a_wrong_entry_is_explained(serve, server, settings, words):
    broker = serve({"models": {"llm": server.entry(**settings), "spare": server.entry()}}, start=False)
    assert words in broker.run("config", "check", broker.config, status=2).stderr


def test_openais_own_client_reads_the_test_server(server):
    request = {"model": "tiny", "messages": [{"role": "user", "content": "x"}]}
    server.script(Say("Let me look", calls=[("find", {"what": "keys"}), ("wait", {})], usage=(3, 4)))
    with openai.OpenAI(base_url=server.url, api_key="k", max_retries=0, _strict_response_validation=True) as client:
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        for completion in (streamed, client.chat.completions.create(**request)):
            message = completion.choices[0].message
            calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
            assert (message.content, completion.usage.total_tokens) == ("Let me look", 7)
            assert calls == [("find", '{"what": "keys"}'), ("wait", "{}")]

        server.script(Fail(429, code="rate_limit_exceeded"))
        with pytest.raises(openai.RateLimitError) as raised:
            client.chat.completions.create(**request)
        assert raised.value.code == "rate_limit_exceeded"
