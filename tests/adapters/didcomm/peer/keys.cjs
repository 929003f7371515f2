// Key pairs, and public keys as multibase text or as JWKs.
const crypto = require("node:crypto");

const ALPHABET = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const CODECS = { Ed25519: "ed01", X25519: "ec01", "P-256": "8024", secp256k1: "e701", "P-384": "8124" };
const WEIERSTRASS = { "P-256": "prime256v1", secp256k1: "secp256k1", "P-384": "secp384r1" };

const bytes = (text) => Buffer.from(text, "base64url");
const text = (data) => Buffer.from(data).toString("base64url");
const number = (data) => BigInt("0x" + Buffer.from(data).toString("hex"));

// Every value here starts with a multicodec prefix, so there are no leading zeros to keep.
function toMultibase(prefix, data) {
  let digits = "";
  for (let n = number(Buffer.concat([Buffer.from(prefix, "hex"), data])); n; n /= 58n) {
    digits = ALPHABET[n % 58n] + digits;
  }
  return "z" + digits;
}

function fromMultibase(value) {
  if (!/^z[1-9A-HJ-NP-Za-km-z]+$/.test(value)) throw new Error(`not base58btc: ${value}`);
  const hex = [...value.slice(1)].reduce((n, digit) => n * 58n + BigInt(ALPHABET.indexOf(digit)), 0n).toString(16);
  const data = Buffer.from(hex.length % 2 ? "0" + hex : hex, "hex");
  return [data.subarray(0, 2).toString("hex"), data.subarray(2)];
}

function generate(curve) {
  const [type, options] = curve in WEIERSTRASS ? ["ec", { namedCurve: curve }] : [curve.toLowerCase(), {}];
  const jwk = { format: "jwk" };
  return crypto.generateKeyPairSync(type, { ...options, publicKeyEncoding: jwk, privateKeyEncoding: jwk }).privateKey;
}

function multikey({ crv, x, y }) {
  const parity = y ? [2 + (bytes(y).at(-1) & 1)] : [];
  return toMultibase(CODECS[crv], Buffer.from([...parity, ...bytes(x)]));
}

function publicJwk(value) {
  const [prefix, key] = fromMultibase(value);
  const crv = Object.keys(CODECS).find((name) => CODECS[name] === prefix);
  if (!crv) throw new Error(`unknown key type ${prefix}`);
  if (!(crv in WEIERSTRASS)) return { kty: "OKP", crv, x: text(key) };
  const point = crypto.ECDH.convertKey(key, WEIERSTRASS[crv]).subarray(1);
  const half = point.length / 2;
  return { kty: "EC", crv, x: text(point.subarray(0, half)), y: text(point.subarray(half)) };
}

// An Ed25519 did:key implies an X25519 key: u = (1 + y) / (1 - y), as in RFC 7748.
function montgomery({ x, d }) {
  const p = 2n ** 255n - 19n;
  const y = number(bytes(x).reverse()) % 2n ** 255n;
  let u = 1n + y;
  for (let base = (1n - y + p) % p, power = p - 2n; power; power >>= 1n, base = (base * base) % p) {
    if (power & 1n) u = (u * base) % p;
  }
  const jwk = { kty: "OKP", crv: "X25519", x: text(Buffer.from(u.toString(16).padStart(64, "0"), "hex").reverse()) };
  return d ? { ...jwk, d: text(crypto.createHash("sha512").update(bytes(d)).digest().subarray(0, 32)) } : jwk;
}

module.exports = { fromMultibase, generate, montgomery, multikey, publicJwk, toMultibase };
