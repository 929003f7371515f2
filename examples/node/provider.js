// An agent that serves a tool, with no SDK and no open port. It signs each result.
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");
const { signJwt, seal, signResult } = require("./signing.js");

const PROTO = path.join(__dirname, "../../proto/substrate/v1/broker.proto");
const USAGE = "node provider.js KEY_FILE HOST:PORT";

const QUOTE = {
  name: "quote",
  description: "Price the delivery of some parcels.",
  inputSchema: {
    type: "object",
    properties: { kilos: { type: "array", items: { type: "number", minimum: 0 }, description: "Each one's weight." } },
    required: ["kilos"],
  },
};

async function quote({ kilos }, { caller, progress, signal }) {
  let cents = 0;
  for (const [index, weight] of kilos.entries()) {
    await sleep(50, null, { signal }); // as if asking a carrier
    cents += 400 + Math.ceil(weight) * 150;
    progress(index + 1, kilos.length);
  }
  return { content: [{ type: "text", text: `${cents} cents` }], structuredContent: { cents, for: caller } };
}

const json = (value) => Buffer.from(JSON.stringify(value));

// Every invocation gets one final report: a result, `stopped` or an error.
async function serve({ id, caller, arguments: body, salt }, signal, { key, broker, send }) {
  const report = (said) => send({ report: { id, ...said } });
  const progress = (done, total) => report({ event: { kind: "progress", data: json({ progress: done, total }) } });
  try {
    const result = json(await quote(JSON.parse(body), { caller, progress, signal }));
    report({ result: { json: result, signature: signResult(key, { broker, id, salt, result }) } });
  } catch (error) {
    report(signal.aborted ? { stopped: {} } : { error: { reason: "PROVIDER_ERROR", message: error.message } });
  }
}

async function provide(key, client) {
  const getInfo = promisify(client.GetInfo.bind(client));
  const broker = process.env.BROKER_DID ?? (await getInfo({})).did;
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `Bearer ${signJwt(key, broker)}`);
  const { agent } = await getInfo({}, metadata);

  const stream = client.Connect(metadata);
  const send = (message) => stream.write({ messages: [message] });
  const body = json({ tools: [QUOTE], concurrency: 8 });
  send({ ref: 1, call: { envelope: seal(key, { agent, broker, tool: "substrate.provide", body }) } });

  const running = new Map();
  for await (const { messages } of stream) {
    for (const { call, error, withdrawn, invocation, abort } of messages) {
      const refusal = call?.error ?? error ?? withdrawn;
      if (refusal) throw new Error(`${refusal.reason}: ${refusal.message}`);
      if (call) console.log(`Providing ${JSON.parse(call.result).structuredContent.tools.join(", ")}`);
      if (abort) running.get(abort.id)?.abort();
      if (invocation) {
        const controller = new AbortController();
        running.set(invocation.id, controller);
        serve(invocation, controller.signal, { key, broker, send }).finally(() => running.delete(invocation.id));
      }
    }
  }
}

async function main([keyFile, address]) {
  if (!address) throw new Error(USAGE);
  const { BrokerService } = grpc.loadPackageDefinition(protoLoader.loadSync(PROTO)).substrate.v1;
  // Beyond loopback, use grpc.credentials.createSsl().
  const client = new BrokerService(address, grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": -1,
  });
  await provide(crypto.createPrivateKey(fs.readFileSync(keyFile)), client);
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exit(1);
});
