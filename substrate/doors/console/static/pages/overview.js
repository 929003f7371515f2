// Who is calling what, right now.

import { ask, askIfAllowed } from "../api.js";
import { h, svg } from "../dom.js";
import { card, count, duration, empty, link, live, protocolName, shortened, toneOf } from "../parts.js";

const MOST_A_SIDE = 12;
const [ROW, BOX, WIDTH] = [52, 200, 900];

export default function overview({ signal }) {
  const load = () => Promise.all([ask("admin.status"), ask("admin.traffic"), askIfAllowed("admin.approvals")]);
  return [h("h1", "Overview"), live(signal, load, draw, 3)];
}

function draw([status, traffic, held]) {
  const down = status.providers.filter(({ state }) => state === "failed").length;
  const period = `in the last ${duration(traffic.seconds * 1000)}`;
  const tiles = [
    tile("Calls", traffic.calls, period, "#/calls", sparkline(traffic.buckets)),
    tile("Errors", traffic.errors, `and ${traffic.refused} refused`, "#/calls?state=failed"),
    tile("Latency", duration(traffic.median_ms), `median; p95 ${duration(traffic.p95_ms)}`, "#/calls"),
    held && tile("Waiting for you", held.approvals.length, "held for approval", "#/approvals"),
    tile("Providers", status.providers.length, down ? `${down} failed` : "none has failed", "#/providers"),
  ];
  const nothing = empty(
    "Nothing is connected yet",
    "Put a server behind the broker.",
    "substrate wrap clock -- mcp-server-time",
  );
  return [
    h(".tiles", tiles),
    card("Traffic", traffic.calls || status.providers.length ? map(status, traffic) : nothing),
  ];
}

function tile(title, value, note, href, ...more) {
  return h(
    "a.tile",
    { href, "data-key": title },
    h("span", title),
    h("strong", value.toLocaleString()),
    h("small", note),
    more,
  );
}

function sparkline(buckets) {
  const most = Math.max(1, ...buckets.map(({ calls }) => calls));
  const bar = (kind, x, value) =>
    svg(`rect.${kind}`, { x, width: 3, y: 24 - (24 * value) / most, height: (24 * value) / most });
  const bars = buckets.map((one, at) => [bar("busy", 4 * at, one.calls), bar("bad", 4 * at, one.errors)]);
  return svg("svg.sparkline", { viewBox: "0 0 120 24", preserveAspectRatio: "none", "aria-hidden": "true" }, bars);
}

/** Agents on the left, the doors that they came through in the middle, and providers on the right. */
function map(status, { flows }) {
  const providers = new Map(status.providers.map((one) => [one.name, one]));
  for (const name of ["substrate", "admin"]) providers.set(name, { kind: "builtin", state: "ready" });
  const real = flows.filter(({ provider }) => providers.has(provider));
  const columns = [
    totals(real, "agent"),
    totals(real, "door"),
    totals(
      real,
      "provider",
      status.providers.map(({ name }) => name),
    ),
  ];
  const height = ROW * Math.max(...columns.map((column) => column.length));
  const places = columns.map((column, at) => {
    const top = (height - ROW * column.length) / 2;
    return new Map(
      column.map(({ name }, row) => [name, { x: (at * (WIDTH - BOX)) / 2, y: top + ROW * row + ROW / 2 }]),
    );
  });
  const most = Math.max(1, ...real.map(({ calls }) => calls));
  const wires = [
    wiresOf(real, "agent", "door", places[0], places[1], most),
    wiresOf(real, "door", "provider", places[1], places[2], most),
  ];
  const boxes = [
    columns[0].map((one) => box(places[0], one, one.name, "agent", `#/calls?agent=${one.name}`)),
    columns[1].map((one) =>
      one.name === "broker"
        ? box(places[1], one, "On an agent's behalf", "broker")
        : box(places[1], one, protocolName(one.name), "door"),
    ),
    columns[2].map((one) => {
      const { kind, state } = providers.get(one.name);
      const note = state === "ready" ? protocolName(kind) : `${protocolName(kind)}, ${state}`;
      return box(places[2], one, one.name, note, `#/calls?tool=${one.name}.*`, toneOf(state));
    }),
  ];
  const picture = svg(
    "svg.map",
    { viewBox: `-2 0 ${WIDTH + 4} ${height}`, role: "group", "aria-label": "Agents, doors and providers" },
    wires,
    boxes,
  );
  return [
    h(".scroll", { "data-key": "map" }, picture),
    h(
      "p.quiet",
      "The busiest are shown. The red part of a line is the share of its calls that failed. ",
      link("#/calls", "All calls"),
    ),
  ];
}

function totals(flows, key, always = []) {
  const sums = new Map(always.map((name) => [name, { name, calls: 0, errors: 0 }]));
  for (const flow of flows) {
    const sum = sums.get(flow[key]) ?? { name: flow[key], calls: 0, errors: 0 };
    sums.set(sum.name, { ...sum, calls: sum.calls + flow.calls, errors: sum.errors + flow.errors });
  }
  const busiest = [...sums.values()].sort((a, b) => b.calls - a.calls).slice(0, MOST_A_SIDE);
  return busiest.sort((a, b) => a.name.localeCompare(b.name));
}

function wiresOf(flows, from, to, starts, ends, most) {
  const shown = flows.filter((flow) => starts.has(flow[from]) && ends.has(flow[to]));
  return [...Map.groupBy(shown, (flow) => `${flow[from]} → ${flow[to]}`)].map(([label, group]) => {
    const [start, end] = [starts.get(group[0][from]), ends.get(group[0][to])];
    const [calls, errors] = ["calls", "errors"].map((key) => group.reduce((sum, flow) => sum + flow[key], 0));
    const middle = (start.x + BOX + end.x) / 2;
    const d = `M${start.x + BOX} ${start.y}C${middle} ${start.y} ${middle} ${end.y} ${end.x} ${end.y}`;
    const slowest = Math.max(...group.map((flow) => flow.p95_ms ?? 0));
    const title = svg(
      "title",
      `${label}: ${count(calls, "call")}, ${count(errors, "error")}, p95 up to ${duration(slowest)}`,
    );
    const width = 1.5 + 5 * Math.min(1, Math.sqrt(calls / most));
    const failing = { d, pathLength: calls, "stroke-dasharray": `0 ${calls - errors} ${errors} 0` };
    const lines = [svg("path.wire.busy", { d }), errors > 0 && svg("path.wire.bad", failing)];
    return svg("g", { "stroke-width": width }, title, lines);
  });
}

function box(places, { name, calls, errors }, title, note, href, tone = "quiet") {
  const { x, y } = places.get(name);
  const shapes = [
    svg("title", title),
    svg("rect", { x, y: y - 21, width: BOX, height: 42, rx: 8 }),
    svg(`circle.${tone}`, { cx: x + 14, cy: y - 6, r: 4 }),
    svg("text", { x: x + 26, y: y - 2 }, shortened(title, 22)),
    svg(
      "text.note",
      { x: x + 26, y: y + 13 },
      `${note} · ${count(calls, "call")}`,
      errors > 0 && ` · ${errors} failed`,
    ),
  ];
  return href ? svg("a.box", { href, "data-key": href }, shapes) : svg("g.box", shapes);
}
