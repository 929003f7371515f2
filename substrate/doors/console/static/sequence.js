// A conversation's brief as a sequence diagram. It is HTML rather than SVG, so that long text wraps.

import { h } from "./dom.js";
import { folded, json, link, shortened, toneOf } from "./parts.js";

const LANE_REM = 6;
const LONGEST_GIST = 140;

export function sequence({ roles, history, awaited, outcome }) {
  const parties = Object.entries(roles).flatMap(([role, agents]) => agents.map((name) => ({ name, role })));
  const names = parties.map(({ name }) => name);
  const lane = 100 / names.length;
  const middleOf = (name) => lane * (names.indexOf(name) + 0.5);
  const head = ({ name, role }) =>
    h(awaited.includes(name) ? ".party.awaited" : ".party", h("b", name), h("small", role));
  const row = (line, at) => {
    if (!line.move) return interruption(line);
    const next = nextAfter(line, history, awaited).filter((name) => name !== line.by);
    return move(line, `move ${line.turn} ${at}`, middleOf(line.by), next.map(middleOf), lane);
  };
  return h(
    ".sequence",
    { style: { minWidth: `${LANE_REM * names.length}rem` } },
    names.map((name) => h(".lifeline", { style: { left: `${middleOf(name)}%` } })),
    h(".parties", parties.map(head)),
    history.map(row),
    outcome
      ? aside(toneOf(outcome.end), `Ended in ${outcome.end}`)
      : aside("busy", `Waiting for ${awaited.join(", ") || "the broker"}`),
  );
}

/** Those who moved, or should have, in the first later turn in which it was up to anybody. */
function nextAfter({ turn }, history, awaited) {
  const later = history.filter((line) => line.turn > turn && (line.by || line.deadline_missed_by));
  const next = later.filter((line) => line.turn === later[0].turn);
  return next.length ? [...new Set(next.flatMap((line) => line.by ?? line.deadline_missed_by))] : awaited;
}

/** Places are in percent of the diagram's width. */
function move({ by, move, body, evidence }, key, from, targets, lane) {
  const margin = targets.length ? 0 : lane / 2;
  const [left, right] = [Math.min(from, ...targets) - margin, Math.max(from, ...targets) + margin];
  const arrows = targets.map((to) =>
    h(to > from ? ".arrow.right" : ".arrow.left", {
      style: { left: `${Math.min(from, to)}%`, width: `${Math.abs(to - from)}%` },
    }),
  );
  const title = [h("small", by), " ", h("b", move)];
  const said = body === null ? title : folded(key, [title, " ", gist(body)], json(body, `${key} body`));
  const proof = evidence && h("small", "Evidence: ", link(`#/calls/${evidence.id}`, evidence.tool));
  return h(
    ".move",
    h("div", { style: { marginLeft: `${left}%`, width: `${right - left}%` } }, h(".said", said, proof)),
    h(".arrows", arrows, h(".origin", { style: { left: `${from}%` } })),
  );
}

function interruption({ deadline_missed_by, judge_failed, verdict }) {
  if (deadline_missed_by)
    return aside(
      "warn",
      `The deadline passed${deadline_missed_by.length ? ` for ${deadline_missed_by.join(", ")}` : ""}`,
    );
  return judge_failed
    ? aside("bad", `The judge failed: ${gist(judge_failed)}`)
    : aside("quiet", `Judged: ${gist(verdict)}`);
}

const aside = (tone, text) => h(`.aside.${tone}`, text);

function gist(value) {
  const plain = (one) => (typeof one === "string" ? one : JSON.stringify(one));
  const isRecord = value && Object.getPrototypeOf(value) === Object.prototype;
  const parts = isRecord ? Object.entries(value).map(([name, one]) => `${name}: ${plain(one)}`) : [plain(value)];
  return shortened(parts.join(" · "), LONGEST_GIST);
}
