// Conversations, and one of them as a sequence diagram.

import { ask, askOr, askWidest } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, chip, duration, empty, facts, json, link, live, pager, table, when } from "../parts.js";
import { sequence } from "../sequence.js";

const PAGE = 50;
const MOST_MOVES = 200;

export default function conversations({ id, query, signal }) {
  if (id) return conversation(id, signal);
  const cursor = query.get("cursor");
  const load = () => askWidest("conversation_list", { ended: true, cursor, limit: PAGE });
  return [h("h1", "Conversations"), live(signal, load, (page) => list(page.conversations, cursor, page.next))];
}

function list(found, cursor, next) {
  const columns = {
    Opened: (one) => when(one.opened),
    Protocol: (one) => link(`#/conversations/${one.id}`, one.protocol),
    Goal: (one) => one.goal,
    Opener: (one) => one.opener,
    State: (one) => badge(one.end ?? "running", one.state),
    "Waits for": (one) => one.awaited.map(chip),
  };
  const nothing = empty(
    "No conversations",
    "Agents talk under a protocol, and the broker holds them to it.",
    "substrate protocol list",
  );
  return [
    card(null, found.length ? table(columns, found) : nothing),
    pager("#/conversations", !cursor, next && { cursor: next }),
  ];
}

function conversation(id, signal) {
  const terms = { id, history: MOST_MOVES };
  const own = async () => (await ask("substrate.conversation_wait", { ...terms, wait: 0 })).brief;
  const load = () => askOr("admin.conversation_get", terms, own);
  return [h("h1", link("#/conversations", "Conversations"), " / ", h("code", id)), live(signal, load, draw)];
}

function draw(brief) {
  const advice = h(
    "p.quiet",
    brief.earlier && "These are the latest moves. ",
    "An arrow points to those whose turn came next.",
  );
  const values = [
    ["Result", brief.outcome?.result ?? null],
    ["Variables", Object.keys(brief.facts).length ? brief.facts : null],
  ];
  const cards = values.filter(([, value]) => value !== null).map(([title, value]) => card(title, json(value, title)));
  return [
    card([brief.protocol, " ", badge(brief.outcome?.end ?? "running", brief.state)], about(brief)),
    card("Moves", h(".scroll", { "data-key": "sequence" }, sequence(brief)), advice),
    cards.length > 0 && h(".columns", cards),
  ];
}

function about({ id, goal, instructions, awaited, seconds_left, outcome }) {
  const cancel = () => askWidest("conversation_cancel", { id }).then(() => "Cancelled.");
  const missed = Object.entries(outcome?.missed ?? {}).map(([agent, times]) => chip(`${agent}: ${times}`));
  return [
    facts([
      ["Goal", goal],
      ["Now", !outcome && instructions],
      ["Whose turn", awaited.length > 0 && awaited.map(chip)],
      ["Time left", !outcome && seconds_left !== undefined && duration(seconds_left * 1000)],
      ["Outcome", outcome && [badge(outcome.end), ` by ${outcome.cause.replaceAll("_", " ")}`]],
      ["Note", outcome?.note],
      ["Deadlines missed", missed.length > 0 && missed],
      ["Call", link(`#/calls/${id}`, h("code", id))],
    ]),
    !outcome &&
      h(
        ".actions",
        button("Cancel the conversation", cancel, { kind: "danger", question: "End it for everybody, as a failure?" }),
      ),
  ];
}
