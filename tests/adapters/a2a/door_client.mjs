// node door_client.mjs URL BINDING TOKEN DID GATE: uses the lab with @a2a-js/sdk, and prints what it saw.
import { createPublicKey, randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { writeFileSync } from "node:fs";

const require = createRequire(new URL("../../node/", import.meta.url));
const { ListTasksRequest, SendMessageRequest, Task, verifyAgentCardSignature } = require("@a2a-js/sdk");
const { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } =
  require("@a2a-js/sdk/client");

const [url, binding, token, did, gate] = process.argv.slice(2);
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

function keyOf(kid) {
  if (kid.split("#")[0] !== did) throw new Error(`signed by ${kid}`);
  const number = [...did.slice("did:key:z".length)].reduce((sum, c) => sum * 58n + BigInt(BASE58.indexOf(c)), 0n);
  const x = Buffer.from(number.toString(16), "hex").subarray(2).toString("base64url");
  return createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
}

function fetchImpl(input, init = {}) {
  const headers = new Headers(init.headers);
  headers.set("authorization", `Bearer ${token}`);
  return fetch(input, { ...init, headers });
}

const message = (skill, data) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ data }], metadata: { skill } },
  });

console.debug = () => {};
const verify = verifyAgentCardSignature(async (kid) => keyOf(kid));
const anonymous = await new DefaultAgentCardResolver().resolve(`${url}/`);
await verify(anonymous);
const Transport = binding === "JSONRPC" ? JsonRpcTransportFactory : RestTransportFactory;
const client = await new ClientFactory({ transports: [new Transport({ fetchImpl })] }).createFromAgentCard(anonymous);
const card = await client.getAgentCard(undefined, verify);

const echo = await client.sendMessage(message("echo", { value: 42 }));
const streamed = [];
for await (const { payload } of client.sendMessageStream(message("five_steps", { gate }))) {
  streamed.push(payload.$case);
  writeFileSync(gate, "");
}
const waiting = message("until", { gate: `${gate}-never` });
waiting.configuration = { returnImmediately: true };
const cancelled = await client.cancelTask({ id: (await client.sendMessage(waiting)).id });

console.log(
  JSON.stringify({
    skills: card.skills.map((skill) => skill.id),
    altered: await verify({ ...card, name: "other" }).then(() => "accepted", () => "refused"),
    echo: Task.toJSON(await client.getTask({ id: echo.id })),
    streamed,
    cancelled: Task.toJSON(cancelled).status.state,
    refused: Task.toJSON(await client.sendMessage(message("mark", {}))).status.state,
    listed: (await client.listTasks(ListTasksRequest.fromJSON({}))).tasks.length,
    missing: await client.getTask({ id: "none" }).catch((error) => error.message),
  }),
);
