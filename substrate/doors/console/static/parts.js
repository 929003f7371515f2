// What the pages are made of.

import { fill, h, visible } from "./dom.js";

const TONES = {
  good: ["succeeded", "ready", "active", "success", "verified", "accept"],
  bad: ["failed", "failure", "revoked", "unverified"],
  warn: ["held", "unknown", "refused", "paused", "input_required", "undoing", "undone", "offline"],
  busy: ["running", "starting"],
};
const PROTOCOLS = {
  grpc: "gRPC",
  mcp: "MCP",
  a2a: "A2A",
  "a2a-agents": "A2A",
  didcomm: "DIDComm",
  builtin: "built-in",
  broker: "via the broker",
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";
export const badge = (state, text = state) => h(`span.badge.${toneOf(state)}`, text.replaceAll("_", " "));
export const protocolName = (kind) => (Object.hasOwn(PROTOCOLS, kind) ? PROTOCOLS[kind] : kind);
export const chip = (text) => h("span.chip", text);
export const link = (href, ...text) => h("a", { href, "data-key": href }, ...text);
export const chain = (names) => names.map((name, at) => [at > 0 && "→ ", chip(name)]);
export const code = (text, key) => h("pre.code", { tabindex: 0, "data-key": key }, text);
export const json = (value, key) => code(JSON.stringify(value, null, 2), key);
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const count = (number, word) => `${number.toLocaleString()} ${word}${number === 1 ? "" : "s"}`;
export const card = (title, ...body) => h("section.card", title && h("h2", title), ...body);

export const empty = (title, advice, command) =>
  h(".empty", h("strong", title), h("p", advice), command && h("code", command));

/** Closed at first. It stays as the user left it when the page is drawn again. */
export const folded = (key, summary, ...body) =>
  h("details", { "data-key": key }, h("summary", { "data-key": `${key} summary` }, summary), ...body);

/** Links to the first page of a list and to the next. `next` is that page's query, if there is one. */
export function pager(path, isFirst, next, [first, more] = ["Newest", "Older"]) {
  const page = (text, query) =>
    h("a.button", { href: `${path}?${new URLSearchParams(query)}`, "data-key": text }, text);
  return (!isFirst || next) && h(".actions", !isFirst && page(first, {}), next && page(more, next));
}

/** `rows` are pairs. Those without a value are left out. */
export const facts = (rows) =>
  h(
    "dl.facts",
    rows.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

/** `columns` maps each heading to a function of a row. At phone width a row becomes a small card. */
export function table(columns, rows) {
  const cells = (row) => Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, cell(row)));
  const head = h(
    "tr",
    Object.keys(columns).map((name) => h("th", { scope: "col" }, name)),
  );
  return h(
    "table",
    h("thead", head),
    h(
      "tbody",
      rows.map((row) => h("tr", cells(row))),
    ),
  );
}

export function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  const units = [
    [86400e3, "d"],
    [3600e3, "h"],
    [60e3, "min"],
    [1e3, "s"],
  ];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${+(ms / size).toFixed(size > 1 && ms < 10 * size ? 1 : 0)}\u00a0${unit}`;
}

/** A time, given as RFC 3339 or in milliseconds. */
export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, text);
}

export function tell(text, tone = "good") {
  const notice = h(`.toast.${tone}`, text);
  document.querySelector(".toasts").append(notice);
  setTimeout(() => notice.remove(), tone === "good" ? 4000 : 10000);
}

/** `act` returns what to tell the user. The page is then refreshed. `question` is asked first. */
export function button(label, act, { kind = "", key = label, question } = {}) {
  async function onclick({ currentTarget }) {
    if (currentTarget.ariaBusy || (question && !confirm(visible(question)))) return;
    currentTarget.ariaBusy = "true";
    await act().then(
      (said) => said && tell(said),
      (error) => tell(error.message, "bad"),
    );
    currentTarget.ariaBusy = null;
    dispatchEvent(new Event("refresh"));
  }
  return h(`button.${kind}`, { type: "button", "data-key": key, onclick }, label);
}

/**
 * A part of a page that keeps itself up to date until `signal` aborts. It is drawn again only if the data has changed,
 * and not while its text is selected.
 */
export function live(signal, load, draw, seconds = 2) {
  const [fault, content] = [h(".fault", { role: "alert" }), h(".stack", h("p.quiet", "Loading…"))];
  let shown,
    timer,
    round = 0;

  async function update() {
    const mine = ++round;
    clearTimeout(timer);
    try {
      const data = document.hidden && shown ? undefined : await load();
      if (mine !== round) return;
      const text = JSON.stringify(data);
      const selecting = !getSelection().isCollapsed && content.contains(getSelection().anchorNode);
      if (data !== undefined && text !== shown && !selecting) (fill(content, draw(data)), (shown = text));
      fill(fault);
    } catch (error) {
      if (mine !== round) return;
      if (error.reason === "NOT_ALLOWED")
        return fill(content, empty("This needs a right that you lack", error.message));
      if (!shown) fill(content);
      fill(fault, error.message);
    }
    if (!signal.aborted && seconds) timer = setTimeout(update, seconds * 1000);
  }

  addEventListener("refresh", update, { signal });
  document.addEventListener("visibilitychange", update, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  update();
  return h(".stack", fault, content);
}
