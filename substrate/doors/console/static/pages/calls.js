// The calls that are running and those that have ended, newest first.

import { ask, askIfAllowed } from "../api.js";
import { h } from "../dom.js";
import { badge, card, duration, empty, link, live, protocolName, table, when } from "../parts.js";
import trace from "./trace.js";

const STATES = ["succeeded", "failed", "refused", "cancelled", "unknown"];
const PAGE = 50;
// The broker looks at a bounded part of the ledger for each request, so a rare match takes several.
const MOST_REQUESTS = 10;

export default function calls({ id, query, signal }) {
  if (id) return trace(id, signal);
  const cursor = Number(query.get("cursor")) || undefined;
  const filter = Object.fromEntries(
    ["agent", "tool", "state"].filter((key) => query.get(key)).map((key) => [key, query.get(key)]),
  );
  const load = () => Promise.all([search(filter, cursor), cursor ? null : askIfAllowed("admin.call_list")]);
  return [h("h1", "Calls"), form(filter), live(signal, load, (found) => draw(found, filter, cursor), cursor ? 0 : 2)];
}

async function search(filter, cursor) {
  const tool = filter.tool && (/[*?[]/.test(filter.tool) ? filter.tool : `*${filter.tool}*`);
  const entries = [];
  for (let requests = 0; requests < MOST_REQUESTS && cursor !== null && entries.length < PAGE; requests++) {
    const page = await ask("admin.audit_log", { ...filter, tool, cursor, limit: PAGE - entries.length });
    entries.push(...page.entries);
    cursor = page.next;
  }
  return { entries, next: cursor };
}

function form(filter) {
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.currentTarget)]
      .map(([key, text]) => [key, text.trim()])
      .filter(([, text]) => text);
    const id = given.find(([, text]) => /^[0-9a-f]{32}$/.test(text));
    location.hash = id ? `#/calls/${id[1]}` : `#/calls?${new URLSearchParams(given)}`;
  }
  const input = (name, label) =>
    h("input", { name, type: "search", value: filter[name], placeholder: label, "aria-label": label });
  const options = STATES.map((state) => h("option", { selected: state === filter.state }, state));
  const states = h(
    "select",
    { name: "state", "aria-label": "State" },
    h("option", { value: "" }, "Any state"),
    options,
  );
  return h(
    "form.actions",
    { role: "search", onsubmit },
    input("tool", "Tool, or a call's id"),
    input("agent", "Agent"),
    states,
    h("button", "Search"),
  );
}

function draw([{ entries, next }, unfinished], filter, cursor) {
  const fits = (call) =>
    !filter.state &&
    [undefined, call.agent].includes(filter.agent) &&
    call.tool.includes((filter.tool ?? "").replaceAll("*", ""));
  const rows = [...(unfinished?.calls ?? []).filter(fits).reverse().slice(0, PAGE), ...entries];
  const columns = {
    Started: (call) => when(call.started),
    Tool: (call) => link(`#/calls/${call.id}`, call.tool || "(unreadable)"),
    Agent: (call) => call.agent,
    Door: (call) => protocolName(call.door),
    State: (call) => [badge(call.state), call.reason && h("small", ` ${call.reason}`)],
    Took: (call) => duration(call.time && new Date(call.time) - new Date(call.started)),
  };
  const nothing = Object.keys(filter).length
    ? empty("No call matches", next ? "None of the latest does. Look further back." : "Try a wider search.")
    : empty("No calls yet", "Each call is here as soon as it is made.", "substrate call clock.get_current_time");
  const page = (text, more) =>
    h("a.button", { href: `#/calls?${new URLSearchParams({ ...filter, ...more })}`, "data-key": text }, text);
  return [
    card(null, rows.length ? table(columns, rows) : nothing),
    h(".actions", cursor && page("Newest"), next && page("Older", { cursor: next })),
  ];
}
