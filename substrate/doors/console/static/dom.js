// The only way in which pages make elements. A string is always text, and the CSP forbids any other reading of it.

const SVG = "http://www.w3.org/2000/svg";
// Control characters, and those that hide or reorder text. A model reads them, so a person must see them.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufff9-\ufffb\p{Default_Ignorable_Code_Point}]/u;
// The selector that colours an emoji, and the joiner between two, do show.
const IN_EMOJI = /(?<=\p{ExtPict})\ufe0f|(?<=[\p{ExtPict}\p{EMod}]\ufe0f?)\u200d(?=\p{ExtPict})/u;
const EITHER = new RegExp(`(${IN_EMOJI.source})|${UNSEEN.source}`, "gu");

export const visible = (text) =>
  String(text).replace(EITHER, (one, inEmoji) => inEmoji ?? `\\u{${one.codePointAt(0).toString(16)}}`);

/** `h("a.button", {href, onclick, style: {width: "50%"}}, "text", child)`. The attributes may be left out. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) => build((tag) => document.createElementNS(SVG, tag), selector, rest);

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "href" && !value.startsWith("#")) throw new Error("A link must stay in the console.");
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...nodesOf(rest));
  return element;
}

function nodesOf(children) {
  const shown = children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);
  return shown.map((child) => (child instanceof Node ? child : visible(child)));
}

/** Replaces what an element holds. Focus, open details and scrolling stay with the elements that have a `data-key`. */
export function fill(element, ...children) {
  const keyed = (root) => new Map([...root.querySelectorAll("[data-key]")].map((one) => [one.dataset.key, one]));
  const before = [...keyed(element)].map(([key, one]) => {
    return { key, focused: one === document.activeElement, open: one.open, left: one.scrollLeft, top: one.scrollTop };
  });
  element.replaceChildren(...nodesOf(children));
  const after = keyed(element);
  for (const { key, focused, open, left, top } of before) {
    const successor = after.get(key);
    if (open !== undefined) successor?.toggleAttribute("open", open);
    if (left || top) successor?.scrollTo(left, top);
    if (focused) successor?.focus({ preventScroll: true });
  }
}
