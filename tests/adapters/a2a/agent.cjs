// The agent of agent.py on the JavaScript SDK. Its argument is the version of A2A: 1.0 or 0.3.
const { randomUUID } = require("node:crypto");
const express = require("express");

const legacy = process.argv[2] === "0.3";
const sdk = legacy ? "a2a-js-sdk-0.3" : "@a2a-js/sdk";
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require(`${sdk}/server`);
const { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } = require(`${sdk}/server/express`);
const { Role, TaskState } = require(sdk);

const say = (text) => (legacy ? { kind: "text", text } : { content: { $case: "text", value: text } });
const textOf = (part) => (legacy ? part.text : part.content.$case === "text" && part.content.value);
const stateOf = (name) => (legacy ? name : TaskState[`TASK_STATE_${name.toUpperCase().replace("-", "_")}`]);
const KINDS = { task: "task", message: "message", statusUpdate: "status-update", artifactUpdate: "artifact-update" };

function reporter(bus, taskId, contextId) {
  const publish = (kind, event) => bus.publish(legacy ? { kind: KINDS[kind], ...event } : AgentEvent[kind](event));
  const message = (text) => ({
    ...(legacy ? { kind: "message", role: "agent" } : { role: Role.ROLE_AGENT }),
    messageId: randomUUID(),
    contextId,
    parts: [say(text)],
  });
  const status = (state, text) => ({ state: stateOf(state), message: text && message(text), timestamp: new Date().toISOString() });
  return {
    reply: (text) => publish("message", message(text)),
    begin: (history) => publish("task", { id: taskId, contextId, status: status("submitted"), history, artifacts: [] }),
    move: (state, text) => publish("statusUpdate", { taskId, contextId, status: status(state, text), final: state !== "working" }),
    add: (parts, append = false) => publish("artifactUpdate", { taskId, contextId, artifact: { artifactId: "a", parts }, append }),
  };
}

const hanging = new Map();
const ENDINGS = { fail: "failed", reject: "rejected", quit: "canceled", auth: "auth-required" };
const executor = {
  async execute({ userMessage, taskId, contextId, task: earlier }, bus) {
    const text = textOf(userMessage.parts[0]);
    const task = reporter(bus, taskId, contextId);
    if (text === "reply") return task.reply("Directly.");
    if (!earlier || !legacy) task.begin([userMessage]);
    if (text in ENDINGS) return task.move(ENDINGS[text], `Told to ${text}.`);
    if (text === "ask") return task.move("input-required", "Which city?");
    task.move("working", "Thinking.");
    if (text === "hang") return new Promise((resolve) => hanging.set(taskId, { task, resolve }));
    if (earlier) task.add([say(`Sunny in ${text}.`)]);
    else if (text === "chunks") ["One, ", "two, ", "three."].forEach((word, index) => task.add([say(word)], index > 0));
    else task.add(text === "context" ? [say(contextId)] : userMessage.parts);
    task.move("completed");
  },
  async cancelTask(taskId, bus) {
    (hanging.get(taskId)?.task ?? reporter(bus, taskId, "")).move("canceled");
    hanging.get(taskId)?.resolve();
  },
};

const app = express();
const server = app.listen(0, "127.0.0.1", () => {
  const address = `127.0.0.1:${server.address().port}`;
  const offers = Object.entries({ JSONRPC: `http://${address}/rpc`, "HTTP+JSON": `http://${address}/rest` });
  const card = {
    name: "Obedient",
    description: "Does as it is told.",
    version: "1",
    capabilities: { streaming: true, extensions: [] },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: [{ id: "echo", name: "Echo", description: "Says it back.", tags: ["test"], examples: ["hello"] }],
    ...(legacy
      ? { protocolVersion: "0.3.0", url: offers[0][1], additionalInterfaces: offers.map(([transport, url]) => ({ transport, url })) }
      : { supportedInterfaces: offers.map(([protocolBinding, url]) => ({ protocolBinding, url, protocolVersion: "1.0" })) }),
  };
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
  app.use(`/.well-known/${legacy ? "agent" : "agent-card"}.json`, agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler(options));
  app.use("/rest", restHandler(options));
  console.log(`listening on ${address}`);
});
