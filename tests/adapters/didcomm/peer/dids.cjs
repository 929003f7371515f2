// Makes and resolves did:key, did:peer:2 and did:peer:4, with documents in the shape that didcomm-node takes.
const crypto = require("node:crypto");
const { fromMultibase, montgomery, multikey, publicJwk, toMultibase } = require("./keys.cjs");

const JSON_CODEC = "8004";
const PURPOSES = {
  V: "authentication",
  E: "keyAgreement",
  A: "assertionMethod",
  I: "capabilityInvocation",
  D: "capabilityDelegation",
};
const NAMES = { t: "type", s: "serviceEndpoint", r: "routingKeys", a: "accept" };
const longForms = new Map();

const digest = (text) => toMultibase("1220", crypto.createHash("sha256").update(text).digest());
const method = (id, publicKeyMultibase) => ({ id, type: "Multikey", publicKeyMultibase });

const makers = {
  key: (signing) => `did:key:${multikey(signing)}`,

  peer2(signing, agreement, endpoint) {
    const did = `did:peer:2.V${multikey(signing)}.E${multikey(agreement)}`;
    if (!endpoint) return did;
    const service = { t: "dm", s: { uri: endpoint.uri, a: endpoint.accept, r: endpoint.routingKeys } };
    return `${did}.S${Buffer.from(JSON.stringify(service)).toString("base64url")}`;
  },

  peer4(signing, agreement, endpoint) {
    const document = {
      "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
      verificationMethod: [method("#key-1", multikey(signing)), method("#key-2", multikey(agreement))],
      authentication: ["#key-1"],
      keyAgreement: ["#key-2"],
      service: endpoint && [{ id: "#didcomm", type: "DIDCommMessaging", serviceEndpoint: endpoint }],
    };
    const encoded = toMultibase(JSON_CODEC, Buffer.from(JSON.stringify(document)));
    return `did:peer:4${digest(encoded)}:${encoded}`;
  },
};

function readKey(key) {
  const jwk = publicJwk(key);
  const agreement = jwk.crv === "Ed25519" ? multikey(montgomery(jwk)) : key;
  return {
    authentication: jwk.crv === "X25519" ? [] : [method(`#${key}`, key)],
    keyAgreement: [method(`#${agreement}`, agreement)],
  };
}

function expand(value) {
  if (Array.isArray(value)) return value.map(expand);
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [NAMES[name] ?? name, expand(inner)]));
}

function readPeer2(elements) {
  const document = { service: [] };
  let keys = 0;
  let unnamed = 0;
  for (const element of elements.split(".")) {
    const [code, value] = [element[0], element.slice(1)];
    if (code === "S") {
      const service = expand(JSON.parse(Buffer.from(value, "base64url")));
      if (service.type === "dm") service.type = "DIDCommMessaging";
      service.id ??= unnamed++ ? `#service-${unnamed - 1}` : "#service";
      document.service.push(service);
    } else if (code in PURPOSES) {
      (document[PURPOSES[code]] ??= []).push(method(`#key-${++keys}`, value));
    } else {
      throw new Error(`unknown did:peer:2 purpose ${code}`);
    }
  }
  return document;
}

function readPeer4(value) {
  const [hash, encoded = longForms.get(hash)] = value.split(":");
  if (!encoded) return null;
  const [codec, json] = fromMultibase(encoded);
  if (digest(encoded) !== hash || codec !== JSON_CODEC) throw new Error("wrong hash or codec in a did:peer:4");
  longForms.set(hash, encoded);
  return JSON.parse(json);
}

function forLibrary(did, { verificationMethod = [], authentication = [], keyAgreement = [], service = [] }) {
  const absolute = (id) => (id.startsWith("#") ? did + id : id);
  const reference = (entry) => absolute(entry.id ?? entry);
  const methods = [...verificationMethod, ...authentication, ...keyAgreement].filter((entry) => entry.id);
  return {
    id: did,
    authentication: authentication.map(reference),
    keyAgreement: keyAgreement.map(reference),
    verificationMethod: methods.map((entry) => ({
      id: absolute(entry.id),
      type: "JsonWebKey2020",
      controller: did,
      publicKeyJwk: entry.publicKeyJwk ?? publicJwk(entry.publicKeyMultibase),
    })),
    service: service
      .filter(({ type }) => type === "DIDCommMessaging")
      .flatMap(({ id, type, serviceEndpoint }) =>
        [serviceEndpoint].flat().map(({ uri, accept = ["didcomm/v2"], routingKeys = [] }) => ({
          id: absolute(id),
          type,
          serviceEndpoint: { uri, accept, routingKeys: routingKeys.map(absolute) },
        })),
      ),
  };
}

const readers = { "did:key:": readKey, "did:peer:2.": readPeer2, "did:peer:4": readPeer4 };

function resolve(did) {
  const prefix = Object.keys(readers).find((start) => did.startsWith(start));
  const document = prefix && readers[prefix](did.slice(prefix.length));
  return document ? forLibrary(did, document) : null;
}

module.exports = { makers, resolve };
