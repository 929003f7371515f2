// The broker, as the pages see it.

const KEY = `substrate ${location.pathname}`;
const REMEMBERED_MS = 5 * 60e3;

const refused = new Set();

export class Refusal extends Error {
  constructor({ reason, message }) {
    super(message);
    this.reason = reason;
  }
}

export const whoami = () => JSON.parse(localStorage.getItem(KEY));

export async function logIn(authorization) {
  localStorage.setItem(KEY, JSON.stringify(await post("login", authorization)));
}

export async function logOut() {
  await post("logout", `Session ${whoami()?.session}`).finally(() => localStorage.removeItem(KEY));
}

export const listTools = async () => (await inSession("tools")).tools;

/** The whole call, in whatever state. `body` is JSON text. */
export const callWith = (tool, body, query = {}) => inSession(`call?${new URLSearchParams({ tool, ...query })}`, body);

/** A built-in's value. Throws a `Refusal`. */
export async function ask(tool, args = {}) {
  const call = await callWith(tool, JSON.stringify(args));
  if (call.state === "held") throw new Refusal({ reason: "HELD", message: "A rule holds this for approval." });
  if (call.error) throw new Refusal(call.error);
  return call.value;
}

/** For a part of a page that an agent without the right simply does not get. */
export const askIfAllowed = (tool, args) => askOr(tool, args, () => null);

/** Everyone's, for an agent that may see them, and otherwise its own. */
export const askWidest = (tool, args) => askOr(`admin.${tool}`, args, () => ask(`substrate.${tool}`, args));

/** A refusal is remembered for a while, since each is recorded and the pages ask again and again. */
export async function askOr(tool, args, otherwise) {
  const key = JSON.stringify([whoami()?.session, tool, args]);
  if (refused.has(key)) return otherwise();
  try {
    return await ask(tool, args);
  } catch (error) {
    if (error.reason !== "NOT_ALLOWED") throw error;
    refused.add(key);
    setTimeout(() => refused.delete(key), REMEMBERED_MS);
    return otherwise();
  }
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const digitsOf = (number) => number.replace(/e.*|\D/gi, "").match(/[1-9](?:\d*[1-9])?/)?.[0];

function wouldRound(source) {
  const value = Number(source);
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) return true;
  return String(value) !== source && digitsOf(String(value)) !== digitsOf(source);
}

/** Keeps the digits that a JavaScript number would round, for `JSON.stringify` to write again. */
export function parseExactly(text) {
  if (JSON.rawJSON) {
    return JSON.parse(text, (_, value, { source }) =>
      typeof value === "number" && wouldRound(source) ? JSON.rawJSON(source) : value,
    );
  }
  const parsed = JSON.parse(text);
  if (!text.match(STRING_OR_NUMBER)?.some((token) => token[0] !== '"' && wouldRound(token))) return parsed;
  const message = "This browser would round a large number or a long fraction here. Use a newer browser, or the command line.";
  throw new Refusal({ reason: "BAD_USAGE", message });
}

async function inSession(path, body) {
  try {
    return await post(path, `Session ${whoami()?.session}`, body);
  } catch (error) {
    if (error.status === 401) {
      localStorage.removeItem(KEY);
      dispatchEvent(new CustomEvent("loggedout", { detail: error.message }));
    }
    throw error;
  }
}

async function post(path, authorization, body) {
  const headers = { authorization, "content-type": "application/json" };
  let response, answer;
  try {
    response = await fetch(`api/${path}`, { method: "POST", headers, body });
    answer = parseExactly(await response.text());
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Refusal({ reason: "BROKER_UNREACHABLE", message: "The broker does not answer. Is it running?" });
  }
  if (!response.ok) throw Object.assign(new Refusal(answer.error ?? answer), { status: response.status });
  return answer;
}
