// Runs of workflows, and one of them as a graph of its steps.

import { ask, askWidest, parseExactly } from "../api.js";
import { h } from "../dom.js";
import { graph } from "../graph.js";
import {
  badge,
  button,
  card,
  count,
  duration,
  empty,
  facts,
  folded,
  json,
  link,
  live,
  pager,
  table,
  toneOf,
  when,
} from "../parts.js";

const PAGE = 50;
const MOST_STEPS = 300;

// The inputs outlive each redrawing of the page, so that nothing typed is lost.
const values = new Map();

export default function runs({ id, query, signal }) {
  values.clear();
  if (id)
    return [
      h("h1", link("#/runs", "Runs"), " / ", h("code", id)),
      live(signal, () => askWidest("workflow_get", { id }), draw),
    ];
  const cursor = query.get("cursor");
  const load = () => askWidest("workflow_list", { ended: true, cursor, limit: PAGE });
  return [h("h1", "Runs"), live(signal, load, (page) => list(page.runs, cursor, page.next))];
}

const took = ({ started, ended }) => ended && duration(new Date(ended) - new Date(started));

function list(found, cursor, next) {
  const columns = {
    Started: (run) => when(run.started),
    Workflow: (run) => link(`#/runs/${run.id}`, run.workflow),
    Agent: (run) => run.agent,
    State: (run) => badge(run.status),
    Took: took,
  };
  const nothing = empty(
    "No runs",
    "A workflow takes steps over any tools, and outlives a restart.",
    "substrate workflow run FILE",
  );
  return [
    card(null, found.length ? table(columns, found) : nothing),
    pager("#/runs", !cursor, next && { cursor: next }),
  ];
}

function draw(run) {
  const picture = graph(run.needs, (name) => describe(name, run), "The steps, each below those that it needs");
  return [
    run.error &&
      h(".fault", h("b", run.error.reason), run.error.step && ` in ${run.error.step}:`, " ", run.error.message),
    run.steps.filter(({ state }) => state === "unknown").map((step) => resolver(run.id, step)),
    h(
      ".columns",
      card("Graph", h(".scroll", { "data-key": "graph" }, picture)),
      card([run.workflow, " ", badge(run.status)], about(run)),
    ),
    card("Steps", steps(run.steps)),
  ];
}

function describe(name, { steps, ended }) {
  const step = steps.find(({ path }) => path === name);
  if (!step) return { classes: "quiet.pending", note: ended ? "not run" : "not begun" };
  const below = steps.filter(({ path }) => path.startsWith(`${name}/`));
  const undo = below.find(({ path }) => path === `${name}/undo-step`);
  const inside = below.filter((one) => one !== undo);
  const own = { running: "undoing", succeeded: "undone" }[undo?.state] ?? step.state;
  const state = below.some((one) => one.state === "unknown") ? "unknown" : own;
  const attempts = step.attempts ?? [];
  const notes = [
    state,
    attempts.length > 1 && count(attempts.length, "attempt"),
    undo?.state === "failed" && "not undone",
    inside.length && `${inside.length} inside`,
  ];
  const call = attempts.at(-1)?.call;
  return { classes: toneOf(state), note: notes.filter(Boolean).join(" · "), href: call && `#/calls/${call}` };
}

function about(run) {
  const { id } = run;
  const cancel = () => askWidest("call_cancel", { id }).then(() => "Asked it to stop.");
  return [
    facts([
      ["Agent", run.agent],
      ["Started", when(run.started)],
      ["Took", took(run)],
      ["Cost", run.cost],
      ["Version", h("code", run.version.slice(0, 12))],
      ["Call", link(`#/calls/${id}`, h("code", id))],
    ]),
    run.output !== null && [h("h3", "Output"), json(run.output, "output")],
    folded("input", "Input", json(run.input, "input text")),
    folded("document", "The workflow", json(run.document, "document text")),
    !run.ended &&
      h(
        ".actions",
        button("Cancel the run", cancel, { kind: "danger", question: "Stop this run, and undo what it did?" }),
      ),
  ];
}

function steps(all) {
  const columns = {
    Step: (step) => h("code", step.path),
    State: (step) => badge(step.state),
    What: (step) =>
      h(
        ".lines",
        h("span", step.tool ?? step.kind, step.role && ` (${step.role})`),
        remarks(step).map((text) => h("small", text)),
      ),
    Attempts: (step) => step.attempts && h(".lines", step.attempts.map(attempt)),
    Took: (step) => step.ended_ms && duration(step.ended_ms - step.started_ms),
    Cost: (step) => step.cost,
  };
  const rest =
    all.length > MOST_STEPS &&
    h(
      "p.quiet",
      `These are the first of ${count(all.length, "step")}. `,
      h("code", "substrate workflow show"),
      " has all.",
    );
  return [table(columns, all.slice(0, MOST_STEPS)), rest];
}

function remarks({ path, kind, value, kept, note, error }) {
  const verdict = kind === "verdict" && value && `${value.decision}: ${value.reason}`;
  return [kept && "Kept from the earlier run.", verdict, note, error?.step === path && error.message].filter(Boolean);
}

function attempt({ call, state = "running", reason, resolved }, at) {
  const text = `${at + 1}. ${reason ?? state}`;
  return h(
    "span",
    call ? link(`#/calls/${call}`, text) : text,
    resolved && h("small", ` resolved as ${resolved.outcome} by ${resolved.by}`),
  );
}

function resolver(id, { path, tool }) {
  const hint = "Its value as JSON, if it succeeded";
  if (!values.has(path))
    values.set(path, h("input", { placeholder: hint, "aria-label": hint, "data-key": `value ${path}` }));
  const finding = (label, outcome, kind) => {
    async function resolve() {
      const value = outcome === "succeeded" ? valueOf(values.get(path).value) : null;
      await ask("admin.workflow_resolve", { id, step: path, outcome, value });
      return "Resolved. The run goes on.";
    }
    return button(label, resolve, { kind, key: `${outcome} ${path}` });
  };
  return card(
    [h("code", path), " needs a person ", badge("unknown")],
    h("p", "Nobody knows whether ", h("code", tool), " had its effect. Find out, and then say so here."),
    h(
      ".actions",
      finding("It succeeded", "succeeded", "primary"),
      finding("It failed", "failed", "danger"),
      finding("Run it again", "retry"),
      values.get(path),
    ),
  );
}

function valueOf(text) {
  try {
    return parseExactly(text.trim() || "null");
  } catch (error) {
    throw error instanceof SyntaxError ? new Error("The value is not JSON. Put text in double quotes.") : error;
  }
}
