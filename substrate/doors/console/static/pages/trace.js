// One call in the chain that it belongs to, as a waterfall.

import { ask, askIfAllowed, parseExactly } from "../api.js";
import { h } from "../dom.js";
import {
  badge,
  button,
  card,
  chain,
  chip,
  duration,
  facts,
  folded,
  json,
  link,
  live,
  protocolName,
  toneOf,
  when,
} from "../parts.js";

const UNCOVERED = { error: "The wording of the error", late_result: "The late answer" };

export default function trace(id, signal) {
  const load = () => Promise.all([ask("admin.trace", { id }), askIfAllowed("admin.call_get", { id })]);
  return [h("h1", link("#/calls", "Calls"), " / ", h("code", id)), live(signal, load, (found) => draw(id, ...found))];
}

function draw(id, { spans, more }, call) {
  const span = spans.find((one) => one.id === id);
  return [
    call?.error && h(".fault", h("b", call.error.reason), " ", call.error.message),
    card("Trace", waterfall(spans, id), more && h("p.quiet", "The chain is longer. These are its first calls.")),
    h(
      ".columns",
      card([h("code", span.tool), " ", badge(span.state)], about(span)),
      call && card("Content", content(call)),
    ),
  ];
}

function waterfall(spans, chosen) {
  const start = spans[0].started_ms;
  const end = (span) => span.ended_ms ?? Date.now();
  const whole = Math.max(1, ...spans.map((span) => end(span) - start));
  const percent = (ms) => `${(100 * ms) / whole}%`;
  const ids = new Set(spans.map(({ id }) => id));
  const children = Map.groupBy(spans, ({ cause }) => (ids.has(cause) ? cause : null));
  const rows = (parent, depth) =>
    (children.get(parent) ?? []).map((span) => {
      const way = `${span.agent} · ${protocolName(span.door)} → ${protocolName(span.kind) ?? "nothing"}`;
      const name = h(
        "span.name",
        { style: { paddingLeft: `${Math.min(depth, 8)}rem` } },
        h("code", span.tool),
        h("small", way),
      );
      const bar = h(`span.bar.${toneOf(span.state)}`, {
        style: { left: percent(span.started_ms - start), width: percent(end(span) - span.started_ms) },
      });
      const took = h(
        "span.took",
        span.verified === false && badge("unverified", "altered"),
        span.attempts > 1 && chip(`${span.attempts} attempts`),
        badge(span.state),
        h("span.time", duration(span.ended_ms && span.ended_ms - span.started_ms)),
      );
      const href = `#/calls/${span.id}`;
      return [
        h(
          "a.span",
          { href, "data-key": href, "aria-current": span.id === chosen && "true" },
          name,
          h("span.track", bar),
          took,
        ),
        rows(span.id, depth + 1),
      ];
    });
  return h(".waterfall", rows(null, 0));
}

function about({ id, state, agent, door, started_ms, ended_ms, cost, verified, fault, uncovered, position, claims }) {
  const [owner, ownerId] = claims.commission?.split("/") ?? [];
  const run = claims.workflow_version ? id : owner === "run" && ownerId;
  const conversation = claims.conversation ?? (owner === "conversation" && ownerId);
  const receipt = verified ? badge("verified", "Receipt verified") : badge("unverified", "The receipt does not verify");
  const cancel = () => ask("admin.call_cancel", { id }).then(() => "Asked it to stop.");
  return [
    facts([
      [
        "Receipt",
        verified !== null && [receipt, position !== null && ` entry ${position.toLocaleString()} of the ledger`],
      ],
      ["Fault", fault],
      ["Not verified", uncovered.map((part) => UNCOVERED[part] ?? part).join(", ")],
      ["Agent", [agent, ` (${[claims.assurance, claims.credential].filter(Boolean).join(", ")})`]],
      ["Door", protocolName(door)],
      ["Started", when(started_ms)],
      ["Cost", cost],
      ["Delegation", claims.grants && chain([...claims.grants.map(({ issuer }) => issuer), agent])],
      ["Held by", claims.held_by?.map(chip)],
      ["Approved by", claims.approvals?.map(({ agent }) => chip(agent))],
      ["Denied by", claims.denied_by ?? claims.denial?.agent],
      ["Run", run && link(`#/runs/${run}`, h("code", run))],
      ["Conversation", conversation && link(`#/conversations/${conversation}`, h("code", conversation))],
    ]),
    folded("claims", "All that the record says", json(claims)),
    !ended_ms && h(".actions", button(`Cancel this ${state} call`, cancel, { kind: "danger" })),
  ];
}

function content({ body, result }) {
  const part = (title, text, otherwise) => [h("h3", title), text ? json(parseExactly(text)) : h("p.quiet", otherwise)];
  return [
    part("Arguments", body, "Those of a refused or pruned call are not kept."),
    part("Result", result, "There is none."),
  ];
}
