// What waits for a person: held calls, and tools whose definitions have changed.

import { ask, askIfAllowed } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, chain, chip, empty, facts, json, link, live, when } from "../parts.js";

// The inputs outlive each redrawing of the page, so that nothing typed is lost.
const reasons = new Map();
const SETTLING_MS = 1000;

export default function approvals({ signal }) {
  reasons.clear();
  const load = () => Promise.all([ask("admin.approvals"), askIfAllowed("admin.pins")]);
  let before;
  function redraw([held, pins]) {
    const cards = draw(held, pins?.changes ?? [])
      .flat()
      .filter(Boolean);
    const buttons = cards.flatMap((one) => [...one.querySelectorAll("button.primary")]);
    if (before) settle(buttons, before);
    before = buttons;
    return cards;
  }
  return [h("h1", "Approvals"), live(signal, load, redraw)];
}

/** An agent can withdraw a harmless call just before the click, so what takes another's place waits a moment. */
function settle(buttons, before) {
  const isStill = (one, at) => before[at]?.dataset.key === one.dataset.key && !before[at].disabled;
  const moved = buttons.findIndex((one, at) => !isStill(one, at));
  for (const one of moved < 0 ? [] : buttons.slice(moved)) {
    one.disabled = true;
    setTimeout(() => (one.disabled = false), SETTLING_MS);
  }
}

/** With no scrolling of its own, so that padding hides nothing and the buttons come after all of it. */
function whole(block) {
  block.style.maxHeight = "none";
  return block;
}

function draw(held, changes) {
  if (!held.approvals.length && !changes.length) {
    const example = "rules: [{name: big-refunds, tools: billing.refund, then: hold}]";
    return [card(null, empty("Nothing is waiting for you", "A call comes here when a rule holds it.", example))];
  }
  return [
    held.approvals.map(heldCall),
    held.next && h("p.quiet", "More are waiting behind these."),
    changes.map(change),
  ];
}

function defaults(call) {
  if (!call.defaults) return "Not known, since the tool is not listed just now";
  return Object.keys(call.defaults).length > 0 && whole(json(call.defaults));
}

function heldCall(call) {
  const { id } = call;
  if (!reasons.has(id)) {
    const hint = "Why not, if you deny it";
    reasons.set(id, h("input", { placeholder: hint, "aria-label": hint, maxlength: 1000, "data-key": `reason ${id}` }));
  }
  async function approve() {
    const { missing } = await ask("admin.approve", { id });
    return Object.keys(missing).length ? "Approved. It needs somebody else too." : `Approved. ${call.tool} is running.`;
  }
  const deny = () => ask("admin.deny", { id, reason: reasons.get(id).value }).then(() => "Denied.");
  const causers = call.involved.filter((agent) => !call.delegation.includes(agent));
  const asks = call.tool === "substrate.approval";
  return card(
    asks
      ? [h("b", call.agent), " asks: ", call.arguments.question]
      : [h("b", call.agent), " wants to call ", h("code", call.tool)],
    whole(json(asks ? (call.arguments.details ?? null) : call.arguments)),
    facts([
      ["Defaults", !asks && defaults(call)],
      [
        "Held by",
        call.rules.map((rule) => chip(call.missing[rule] > 1 ? `${rule}: ${call.missing[rule]} more approvals` : rule)),
      ],
      ["Delegation", call.delegation.length > 0 && chain([...call.delegation, call.agent])],
      ["Caused by", causers.length > 0 && causers.map(chip)],
      ["Approved by", call.approved_by.length > 0 && call.approved_by.map(chip)],
      [
        "Repeats",
        call.repeats && [
          link(`#/calls/${call.repeats.call}`, "The same request"),
          ` ended as ${call.repeats.state}, `,
          when(call.repeats.time),
        ],
      ],
      ["Held", when(call.held)],
      ["Expires", when(call.expires)],
      ["Call", link(`#/calls/${id}`, h("code", id))],
    ]),
    h(
      ".actions",
      button("Approve", approve, { kind: "primary", key: `approve ${id}` }),
      button("Deny", deny, { kind: "danger", key: `deny ${id}` }),
      reasons.get(id),
    ),
  );
}

function change({ tool, hash, seen, scope, withheld, difference }) {
  const kinds = { "+": "added", "-": "removed", "@": "quiet" };
  const lines = difference.split("\n").map((line) => h(`span.line.${kinds[line[0]] ?? ""}`, line));
  const accept = () => ask("admin.pin_accept", { tool, hash }).then(() => `${tool} is offered as it is now.`);
  return card(
    [h("code", tool), " has changed ", badge("held", withheld ? "withheld" : "reworded")],
    h(
      "p.quiet",
      "First seen at ",
      when(seen),
      scope && [" for ", h("code", scope)],
      withheld
        ? ". Nobody can list or call it until this is accepted."
        : ". It can be called, and is listed in the old words until this is accepted.",
      " The text is the tool's own.",
    ),
    whole(h("pre.code", { tabindex: 0 }, lines)),
    h(".actions", button("Accept the change", accept, { kind: "primary", key: `accept ${hash}` })),
  );
}
