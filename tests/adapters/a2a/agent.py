"""An agent on a2a-sdk that does what its message says, for any test that needs one.

    with serving() as agent:
        serve({"a2aAgents": {"remote": {"url": agent.url}}})

`remote.send` then echoes its text, data and files. The text `fail` makes the task fail; `Obedient` has the others.
"""

import asyncio
import socket
import threading
import uuid
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import grpc
import uvicorn
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, a2a_pb2_grpc
from starlette.applications import Starlette

from tests.harness import PATIENCE, eventually


@dataclass
class Obedient(AgentExecutor):
    url: str
    messages: list = field(default_factory=list)
    cancelled: list = field(default_factory=list)
    opened: dict = field(default_factory=dict)
    """By the text of a message that begins with `gated`: how many chunks it may send beyond the first two."""
    headers: dict = field(default_factory=dict)
    grpc_url: str = ""

    async def execute(self, context, event_queue):
        message, text = context.message, context.get_user_input()
        self.messages.append(message)
        if call := context.call_context.state.get("grpc_context"):
            self.headers = dict(call.invocation_metadata())
        if text == "reply":
            await event_queue.enqueue_event(new_text_message("Directly.", context_id=context.context_id))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        endings = {"fail": task.failed, "reject": task.reject, "quit": task.cancel, "auth": task.requires_auth}
        if text in endings:
            await endings[text](_saying(task, f"Told to {text}."))
        elif text == "ask":
            await task.requires_input(_saying(task, "Which city?"))
        else:
            await task.start_work(_saying(task, "Thinking."))
            await self._work(task, text, message, answering=bool(context.current_task))
            await task.complete()

    async def _work(self, task, text, message, *, answering):
        if answering:
            await task.add_artifact([Part(text=f"Sunny in {text}.")])
        elif text == "hang":
            await asyncio.sleep(4 * PATIENCE)
        elif text.startswith("gated"):
            for index, word in enumerate(["One, ", "two, ", "three, ", "four."]):
                while index > 1 and index - 1 > self.opened.get(text, 0):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                await task.add_artifact([Part(text=word)], "counted", append=index > 0, last_chunk=index == 3)
        elif text == "crash":
            raise RuntimeError("Told to crash.")
        elif text == "chunks":
            artifact = uuid.uuid4().hex
            for index, word in enumerate(["One, ", "two, ", "three."]):
                await task.add_artifact([Part(text=word)], artifact, append=index > 0, last_chunk=index == 2)
        else:
            await task.add_artifact([Part(text=task.context_id)] if text == "context" else list(message.parts))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def _saying(task, text):
    return task.new_agent_message([Part(text=text)])


def card_at(url, version="1.0"):
    return AgentCard(
        name="Obedient",
        description="Does as it is told.",
        version="1",
        supported_interfaces=[
            AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version=version),
            AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version=version),
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description="Says it back.", tags=["test"], examples=["hello"])],
    )


@asynccontextmanager
async def _grpc_server(agent, handler, card):
    server, version = grpc.aio.server(), card.supported_interfaces[0].protocol_version
    if version == "0.3":
        a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)
    else:
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    agent.grpc_url = f"http://{address}"
    card.supported_interfaces.add(url=address, protocol_binding="GRPC", protocol_version=version)
    await server.start()
    yield
    await server.stop(None)


@contextmanager
def serving(version="1.0", *, sign=lambda card: card, with_grpc=False):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = Obedient(f"http://127.0.0.1:{listener.getsockname()[1]}")
        card = sign(card_at(agent.url, version))
        handler = DefaultRequestHandler(agent_executor=agent, task_store=InMemoryTaskStore(), agent_card=card)
        routes = [
            *create_agent_card_routes(card),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3"),
            *create_rest_routes(handler, enable_v0_3_compat=version == "0.3"),
        ]
        app = Starlette(routes=routes, lifespan=(lambda _: _grpc_server(agent, handler, card)) if with_grpc else None)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started)
            yield agent
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
