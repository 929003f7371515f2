// An agent with no SDK: the .proto file, gRPC, and a key that the broker never sees.
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");
const { didOf, signJwt, seal, verifyReceipt } = require("./signing.js");

const PROTO = path.join(__dirname, "../../proto/substrate/v1/broker.proto");
const USAGE = `node agent.js KEY_FILE                          prints the key's DID, and makes the key if need be
node agent.js KEY_FILE HOST:PORT TOOL [JSON]    calls a tool`;
// Longer than the broker's default timeout, so that a slow tool ends with a receipt.
const DEADLINE_MS = 90_000;

function keyAt(file) {
  if (!fs.existsSync(file)) {
    const { privateKey } = crypto.generateKeyPairSync("ed25519");
    fs.writeFileSync(file, privateKey.export({ type: "pkcs8", format: "pem" }), { mode: 0o600, flag: "wx" });
  }
  return crypto.createPrivateKey(fs.readFileSync(file));
}

function ask(client, method, request, bearer) {
  const metadata = new grpc.Metadata();
  if (bearer) metadata.set("authorization", `Bearer ${bearer}`);
  return new Promise((resolve, reject) => {
    const options = { deadline: Date.now() + DEADLINE_MS };
    client[method](request, metadata, options, (error, response) => (error ? reject(error) : resolve(response)));
  });
}

async function send(key, address, tool, json) {
  const { BrokerService } = grpc.loadPackageDefinition(protoLoader.loadSync(PROTO)).substrate.v1;
  // Beyond loopback, use grpc.credentials.createSsl().
  const client = new BrokerService(address, grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": -1,
  });
  try {
    const broker = process.env.BROKER_DID ?? (await ask(client, "GetInfo", {})).did;
    const jwt = signJwt(key, broker);
    const { agent } = await ask(client, "GetInfo", {}, jwt);
    const envelope = seal(key, { agent, broker, tool, body: Buffer.from(json) });
    const { call: record } = await ask(client, "Call", { envelope }, jwt);
    return { broker, envelope, record, result: record.result?.length ? JSON.parse(record.result) : null };
  } finally {
    client.close();
  }
}

async function call(key, address, tool, json) {
  const { broker, envelope, record, result } = await send(key, address, tool, json);
  return { result, receipt: verifyReceipt(broker, envelope, record) };
}

async function main([keyFile, address, tool, json = "{}"]) {
  if (!keyFile || (address && !tool)) throw new Error(USAGE);
  const key = keyAt(keyFile);
  if (!address) return console.log(didOf(key));
  const answer = await call(key, address, tool, json);
  console.log(JSON.stringify(answer, null, 2));
  if (answer.receipt.state !== "succeeded") process.exitCode = 1;
}

if (require.main === module) {
  main(process.argv.slice(2)).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}

module.exports = { keyAt, send };
