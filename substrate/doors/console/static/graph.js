// Boxes in layers, each below those that it needs.

import { svg } from "./dom.js";
import { shortened } from "./parts.js";

const [BOX, TALL, GAP, LAYER] = [170, 46, 18, 78];
const SMALLEST_SCALE = 0.8;

/**
 * `needs` maps each name to those before it, and lists it after them. `describe` gives a name's
 * `{classes, note, href}`.
 */
export function graph(needs, describe, label) {
  const { layers, ways } = arrange(needs);
  const widthOf = (slots) => slots.reduce((sum, slot) => sum + slot.width + GAP, 0);
  const [width, height] = [Math.max(...layers.map(widthOf)), LAYER * (layers.length - 1) + TALL + 4];
  layers.forEach((slots, depth) => {
    const pull = ({ above }) => above.reduce((sum, { x }) => sum + x, 0) / (above.length || 1);
    let left = (width - widthOf(slots) + GAP) / 2;
    for (const slot of slots.sort((a, b) => pull(a) - pull(b))) {
      Object.assign(slot, { x: left + slot.width / 2, y: 2 + LAYER * depth });
      left += slot.width + GAP;
    }
  });
  const boxes = layers
    .flat()
    .filter(({ name }) => name)
    .map((slot) => box(slot, describe(slot.name)));
  const style = { maxWidth: `${width}px`, minWidth: `${width * SMALLEST_SCALE}px` };
  return svg(
    "svg.graph",
    { viewBox: `0 0 ${width} ${height}`, style, role: "group", "aria-label": label },
    ways.map(wire),
    boxes,
  );
}

/** A wire that crosses a layer gets a slot there, so that it passes between the boxes. */
function arrange(needs) {
  const [layers, ways, slots] = [[], [], new Map()];
  const place = (slot) => ((layers[slot.depth] ??= []).push(slot), slot);
  for (const [name, before] of Object.entries(needs)) {
    const depth = Math.max(0, ...before.map((need) => slots.get(need).depth + 1));
    const incoming = before.map((need) => {
      const way = [slots.get(need)];
      while (way.at(-1).depth < depth - 1)
        way.push(place({ depth: way.at(-1).depth + 1, width: 0, above: [way.at(-1)] }));
      return way;
    });
    slots.set(name, place({ name, depth, width: BOX, above: incoming.map((way) => way.at(-1)) }));
    ways.push(...incoming.map((way) => [...way, slots.get(name)]));
  }
  return { layers, ways };
}

function wire([first, ...rest]) {
  const bend = (LAYER - TALL) / 2;
  const curves = rest.map(
    ({ x, y }, at) =>
      `V${y - 2 * bend}c0 ${bend} ${x - (rest[at - 1] ?? first).x} 0 ${x - (rest[at - 1] ?? first).x} ${2 * bend - 5}`,
  );
  const { x, y } = rest.at(-1);
  return [
    svg("path.wire.quiet", { d: `M${first.x} ${first.y + TALL}${curves.join("")}` }),
    svg("path.head", { d: `M${x} ${y}l-4 -7h8z` }),
  ];
}

function box({ name, x, y }, { classes, note, href }) {
  const left = x - BOX / 2;
  const shapes = [
    svg("title", `${name}: ${note}`),
    svg("rect", { x: left, y, width: BOX, height: TALL, rx: 8 }),
    svg("text", { x: left + 10, y: y + 19 }, shortened(name, 18)),
    svg("text.note", { x: left + 10, y: y + 35 }, shortened(note, 28)),
  ];
  return svg(`${href ? "a" : "g"}.box.${classes}`, { href, "data-key": `box ${name}` }, shapes);
}
