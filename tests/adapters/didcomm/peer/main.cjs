// Any number of DIDComm identities on didcomm-node. Each line of input, {op, ...}, is answered by {result} or {error}.
const { on, once } = require("node:events");
const readline = require("node:readline");
const { FromPrior, Message } = require("didcomm-node");
const { makers, resolve } = require("./dids.cjs");
const { generate, montgomery } = require("./keys.cjs");

const resolver = { resolve: async (did) => resolve(did) };
const wallets = new Map();
const sockets = [];

// An identity sees only its own keys, so it cannot read what was meant for another.
function secrets(did) {
  const wallet = wallets.get(did);
  return {
    get_secret: async (id) => wallet.get(id) ?? null,
    find_secrets: async (ids) => ids.filter((id) => wallet.has(id)),
  };
}

// The library reads its input through JSON.stringify. Handing it the text itself keeps numbers that a double would change.
function messageOf(json) {
  const { stringify } = JSON;
  JSON.stringify = () => json;
  try {
    return new Message({});
  } finally {
    JSON.stringify = stringify;
  }
}

const operations = {
  create({ method, curve, uri, routingKeys }) {
    const signing = generate(curve === "X25519" ? "Ed25519" : curve);
    const agreement = method === "key" && curve === "X25519" ? montgomery(signing) : generate(curve);
    const did = makers[method](signing, agreement, uri ? { uri, accept: ["didcomm/v2"], routingKeys } : undefined);
    const entries = resolve(did).verificationMethod.map(({ id, type, publicKeyJwk }) => {
      const privateKeyJwk = [signing, agreement].find(({ x }) => x === publicKeyJwk.x);
      return [id, { id, type, privateKeyJwk }];
    });
    wallets.set(did, new Map(entries));
    return did;
  },

  resolve: ({ did }) => resolve(did),

  async pack({ did, to, plaintext, mode, options }) {
    const message = messageOf(plaintext);
    if (mode === "plain") return message.pack_plaintext(resolver);
    if (mode === "signed") return (await message.pack_signed(did, resolver, secrets(did)))[0];
    const [from, signer] = {
      authcrypt: [did, null],
      "authcrypt-signed": [did, did],
      anoncrypt: [null, null],
      "anoncrypt-signed": [null, did],
    }[mode];
    return (await message.pack_encrypted(to, from, signer, resolver, secrets(did), options))[0];
  },

  async unpack({ did, data }) {
    const [message, metadata] = await Message.unpack(data, resolver, secrets(did), {});
    return { plaintext: await message.pack_plaintext(resolver), metadata };
  },

  async fromPrior({ did, claims }) {
    return (await new FromPrior(claims).pack(null, resolver, secrets(did)))[0];
  },

  // With the WebSocket that browsers have.
  async connect({ url }) {
    const socket = new WebSocket(url);
    const frames = on(socket, "message");
    const closed = new Promise((resolve) => socket.addEventListener("close", resolve));
    await once(socket, "open");
    return sockets.push({ socket, frames, closed }) - 1;
  },

  transmit: ({ socket, data }) => sockets[socket].socket.send(data) ?? null,

  async frame({ socket }) {
    const { frames, closed } = sockets[socket];
    const afterFrames = closed.then((event) => new Promise((resolve) => setImmediate(resolve, event)));
    const { value, code, reason } = await Promise.race([frames.next(), afterFrames]);
    return value ? { data: value[0].data } : { code, reason };
  },

  disconnect: ({ socket }) => sockets[socket].socket.close() ?? null,
};

async function answer(request) {
  try {
    return { result: await operations[request.op](request) };
  } catch (error) {
    return { error: String(error) };
  }
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await answer(JSON.parse(line))));
  }
}

main();
