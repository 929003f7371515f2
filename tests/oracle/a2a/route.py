"""What a scenario is given: a client, an agent and a way between them. All that either side sees is written down."""

import json

from tests.harness import PATIENCE, eventually
from tests.oracle.a2a.scripts import DONE, parts, status
from tests.oracle.a2a.spelling import spelled, spelled_step, state_name

AGENT, WEBHOOK = "(agent)", "(webhook)"
_PROOFS = ("authorization", "x-a2a-notification-token")


class Answer:
    """The events with which a request is answered. They enter the transcript as they are read."""

    def __init__(self, client, number, events):
        self._client, self._number, self.events = client, number, events

    def read(self, count=None, patience=PATIENCE):
        """Wait for `count` more events, or for the end."""
        self.events += self._client.ask("read", number=self._number, count=count, patience=patience)
        return self

    def drop(self):
        self._client.ask("drop", number=self._number)

    def of(self, *kinds):
        return [event[kind] for event in self.events for kind in kinds if kind in event]

    @property
    def task_id(self):
        first = self._about_the_task()[0]
        return first.get("taskId") or first["id"]

    @property
    def context_id(self):
        return (self.of("message") or self._about_the_task())[0]["contextId"]

    @property
    def state(self):
        return state_name(self._about_the_task()[-1]["status"]["state"])

    def __contains__(self, text):
        return text in json.dumps(self.events, ensure_ascii=False)

    def __repr__(self):
        return json.dumps(self.events)

    def _about_the_task(self):
        assert self.of("task", "statusUpdate"), f"There is no task in {self}"
        return self.of("task", "statusUpdate")


class Route:
    """`target` is what the client's `connect` takes. `label` is the same on both routes, and new in each run."""

    def __init__(self, client, agent, label, agent_streams, target):
        self.client, self.agent, self.target, self.label = client, agent, target, label
        self.agent_streams = agent_streams
        self.transcript, self._sent = [], 0

    @property
    def is_direct(self):
        return not self.target["headers"]

    def begin(self, method, params=None, **target):
        """Make a request, and do not wait."""
        params = params or {}
        self.transcript.append(step := {"method": method, "params": params, "events": []})
        number = self.client.ask("begin", target=self.target | target, method=method, params=params)
        return Answer(self.client, number, step["events"])

    def ask(self, method, **params):
        return self.begin(method, spelled(params, self.client.version)).read()

    def expect(self, script):
        """Say what the agent does with its next message."""
        steps = [spelled_step(step, self.agent.version) for step in script]
        _, farewell = spelled_step(status("canceled", "Stopped."), self.agent.version)
        self.agent.ask("expect", script=steps, farewell=farewell)

    def start(self, *given, script=DONE, request=None, streaming=None, **fields):
        """Send a message with these parts and `fields`, and do not wait. `request` has the rest of the request."""
        if script:
            self.expect(script)
        self._sent += 1
        message = {"messageId": f"{self.label}-{self._sent}", "role": "ROLE_USER", "parts": parts(*given)} | fields
        params = spelled({"message": message} | (request or {}), self.client.version)
        return self.begin("send", params, **({} if streaming is None else {"streaming": streaming}))

    def send(self, *given, **options):
        return self.start(*given, **options).read()

    def release(self, gate):
        self.agent.ask("release", gate=gate)

    def heard(self):
        """What the agent has been asked since the last time."""
        return self._note(AGENT, self.agent.ask("heard"))

    def await_message(self):
        return self._note(AGENT, eventually(lambda: self.agent.ask("heard")))

    def await_state(self, task_id, state):
        """Poll until the task has this state. Only the last answer is written down."""

        def poll():
            if (answer := self.ask("get", id=task_id)).state == state:
                return answer
            self.transcript.pop()
            return None

        return eventually(poll)

    def pushed(self, hook):
        """What a hook of `tests/adapters/a2a/webhook.py` has got, up to the notification that the task is completed."""
        posts = hook.posts[: hook.until("completed").index("completed") + 1]
        events = [{"body": one.body, "headers": {key: one.headers.get(key) for key in _PROOFS}} for one in posts]
        return self._note(WEBHOOK, events, client=self.client.version, agentStreams=self.agent_streams)

    def _note(self, who, events, **params):
        self.transcript.append({"method": who, "params": params, "events": events})
        return events
