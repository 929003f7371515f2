// Trying a tool by hand. The call is a real one, with the rights of whoever is logged in.

import { ask, callWith, listTools, parseExactly, whoami } from "../api.js";
import { fill, h } from "../dom.js";
import { checkedJson, fieldsOf } from "../fields.js";
import { badge, card, code, empty, json, link, live, shortened, table } from "../parts.js";

const MOST_LISTED = 100;
const UNFINISHED = ["running", "held", "input_required"];
const ADVICE = {
  held: "A rule holds this call. It runs once somebody else approves it.",
  input_required: "The tool has a question, which only a client or the command line can answer.",
};

export default function tools({ id, query, signal }) {
  // Drawn once: `live` leaves a page alone while its data is the same, and so what was typed stays.
  if (!id) return [h("h1", "Try a tool"), live(signal, listTools, (all) => chooser(all, query.get("search") ?? ""), 0)];
  const load = async () => (await listTools()).find(({ name }) => name === id) ?? null;
  const missing = () =>
    card(null, empty("You have no such tool", "It may be misspelled, withheld, or beyond your rights."));
  return [
    h("h1", link("#/tools", "Try a tool"), " / ", h("code", id)),
    live(signal, load, (tool) => (tool ? bench(tool, signal) : missing()), 0),
  ];
}

function chooser(all, value) {
  if (!all.length)
    return card(
      null,
      empty("You have no tools", "An operator gives rights.", `substrate agent allow ${whoami().agent} 'clock.*'`),
    );
  const isBuiltin = ({ name }) => /^(admin|substrate)\./.test(name);
  const sorted = all.toSorted((a, b) => isBuiltin(a) - isBuiltin(b));
  const columns = {
    Tool: ({ name }) => link(`#/tools/${encodeURIComponent(name)}`, h("code", name)),
    Does: (tool) => shortened(descriptionOf(tool).split("\n")[0], 200),
  };
  const input = h("input", { type: "search", value, placeholder: "Search", "aria-label": "Search", oninput });
  const list = card(null);
  function oninput() {
    const words = input.value.toLowerCase().split(/\s+/);
    const found = sorted.filter((tool) =>
      words.every((word) => `${tool.name} ${descriptionOf(tool)}`.toLowerCase().includes(word)),
    );
    const rest = found.length > MOST_LISTED && h("p.quiet", `Search to see the other ${found.length - MOST_LISTED}.`);
    fill(
      list,
      found.length ? table(columns, found.slice(0, MOST_LISTED)) : empty("No tool matches", "Try fewer words."),
      rest,
    );
  }
  oninput();
  return [h(".actions", { role: "search" }, input), list];
}

const descriptionOf = ({ description }) => (typeof description === "string" ? description.trim() : "");

function bench(tool, signal) {
  const [fault, result] = [
    h(".fault", { role: "alert" }),
    card("Result", h("p.quiet", `The call is a real one, made as ${whoami().agent}.`)),
  ];
  const editor = argumentsEditor(tool.inputSchema ?? {}, fault);
  const submit = h("button.primary", "Call");
  let watching = new AbortController();
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      const call = await callWith(tool.name, editor.read(), { wait: "no" });
      watching.abort();
      watching = new AbortController();
      fill(fault);
      fill(result, UNFINISHED.includes(call.state) ? follow(call.id, watching, signal) : outcome(call));
    } catch (error) {
      fill(fault, error.message);
    }
    submit.ariaBusy = null;
  }
  result.ariaLive = "polite";
  const form = h(
    "form.card",
    { onsubmit },
    h("h2", "Arguments"),
    editor.element,
    fault,
    h(".actions", submit, editor.toggle),
  );
  return [descriptionOf(tool) && h("p.prose", descriptionOf(tool)), h(".columns", form, result)];
}

/** The fields, or in their place the JSON, which begins as what the fields say. */
function argumentsEditor(schema, fault) {
  const fields = fieldsOf(schema);
  const shown = fields.elements.length ? fields.elements : h("p.quiet", "It names no arguments.");
  const raw = h("textarea", { rows: 10, spellcheck: "false", "aria-label": "Arguments as JSON" });
  const element = h(".stack", shown);
  function onclick() {
    try {
      if (!raw.isConnected) raw.value = fields.read();
    } catch (error) {
      return fill(fault, error.message);
    }
    fill(fault);
    fill(element, raw.isConnected ? shown : raw);
    fill(toggle, raw.isConnected ? "Back to the fields" : "Edit as JSON");
  }
  const toggle = h("button", { type: "button", onclick }, "Edit as JSON");
  return { element, toggle, read: () => (raw.isConnected ? checkedJson(raw.value, "The arguments") : fields.read()) };
}

function follow(id, watching, signal) {
  async function load() {
    const call = await ask("substrate.call_get", { id });
    if (!UNFINISHED.includes(call.state)) watching.abort();
    return { ...call, id, result: call.result && parseExactly(call.result) };
  }
  return live(AbortSignal.any([watching.signal, signal]), load, outcome, 0.5);
}

function outcome({ id, state, error, result }) {
  return [
    h("h2", "Result ", badge(state)),
    ADVICE[state] && h("p", ADVICE[state]),
    error && h(".fault", h("b", error.reason), " ", error.message),
    result && content(result),
    h("p", link(`#/calls/${id}`, "Open its trace")),
  ];
}

function content({ structuredContent, content }) {
  if (structuredContent !== undefined) return json(structuredContent);
  return (content ?? []).map((block) => (typeof block?.text === "string" ? code(block.text) : json(block)));
}
