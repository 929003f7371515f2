// docs/reference/envelope.md in JavaScript: identity, JWT, envelope, result and receipt, with node:crypto alone.
"use strict";

const crypto = require("node:crypto");

const REQUEST_TYPE = "application/vnd.substrate.request.v1+json";
const RESULT_TYPE = "application/vnd.substrate.result.v1+json";
const RECEIPT_TYPE = "application/vnd.substrate.receipt.v1+json";
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const DID_PREFIX = "did:key:z";
const ED25519_MULTICODEC = "ed01";
const SALT_BYTES = 16;
const LIFETIME_SECONDS = 60;

// The multicodec prefix is never zero, so base58's rule for leading zeros does not arise.
function didOf(key) {
  const raw = Buffer.from(key.export({ format: "jwk" }).x, "base64url");
  let digits = "";
  for (let n = BigInt(`0x${ED25519_MULTICODEC}${raw.toString("hex")}`); n > 0n; n /= 58n) {
    digits = BASE58[Number(n % 58n)] + digits;
  }
  return DID_PREFIX + digits;
}

function publicKeyOf(did) {
  const digits = [...did.slice(DID_PREFIX.length)];
  const hex = digits.reduce((n, digit) => n * 58n + BigInt(BASE58.indexOf(digit)), 0n).toString(16);
  const x = Buffer.from(hex.slice(ED25519_MULTICODEC.length), "hex").toString("base64url");
  const key = crypto.createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
  if (didOf(key) !== did) throw new Error(`${did} is not an Ed25519 did:key.`);
  return key;
}

function signJwt(key, broker) {
  const now = Math.floor(Date.now() / 1000);
  const header = { alg: "EdDSA", typ: "substrate-auth+jwt" };
  const claims = { iss: didOf(key), aud: broker, iat: now, exp: now + LIFETIME_SECONDS };
  const signed = [header, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${crypto.sign(null, Buffer.from(signed), key).toString("base64url")}`;
}

function seal(key, { agent, broker, tool, body }) {
  const salt = crypto.randomBytes(SALT_BYTES);
  const now = Date.now();
  const members = {
    agent,
    did: didOf(key),
    broker,
    tool,
    created_ms: now,
    expires_ms: now + LIFETIME_SECONDS * 1000,
    body_hash: sha256(salt, body),
  };
  const header = Buffer.from(JSON.stringify(members));
  return { header, signature: crypto.sign(null, pae(REQUEST_TYPE, header), key), body, salt };
}

function signResult(key, { broker, id, salt, result }) {
  return crypto.sign(null, resultStatement({ broker, id, result_hash: sha256(salt, result) }), key);
}

// Whether the provider that a receipt's claims name signed their result.
function signedResult(claims) {
  const signature = Buffer.from(claims.result_signature, "base64");
  return crypto.verify(null, resultStatement(claims), publicKeyOf(claims.provider_did), signature);
}

function resultStatement({ broker, id, result_hash }) {
  return pae(RESULT_TYPE, Buffer.from(JSON.stringify({ broker, id, result_hash })));
}

// Returns the claims, if `broker` signed for this very envelope and this very result.
function verifyReceipt(broker, envelope, { receipt, result }) {
  if (!receipt || !crypto.verify(null, pae(RECEIPT_TYPE, receipt.payload), publicKeyOf(broker), receipt.signature)) {
    throw new Error("The broker did not sign this receipt.");
  }
  const claims = JSON.parse(receipt.payload);
  if (claims.request_hash !== sha256(envelope.header)) throw new Error("The receipt is for another request.");
  if (claims.result_hash !== (result?.length ? sha256(envelope.salt, result) : undefined)) {
    throw new Error("The receipt is for another result.");
  }
  if (claims.result_assurance === "signed" && !signedResult(claims)) {
    throw new Error("The provider did not sign this result.");
  }
  return claims;
}

function pae(type, payload) {
  return Buffer.concat([Buffer.from(`DSSEv1 ${Buffer.byteLength(type)} ${type} ${payload.length} `), payload]);
}

function sha256(...parts) {
  return crypto.createHash("sha256").update(Buffer.concat(parts)).digest("hex");
}

module.exports = { didOf, signJwt, seal, signResult, signedResult, verifyReceipt };
