// The frame around the pages: logging in, navigation, and which page the address names.

import { askIfAllowed, logIn, logOut, whoami } from "./api.js";
import { fill, h } from "./dom.js";
import { empty } from "./parts.js";

// Each is a module in pages/. Its default export is given `{id, query, signal}`, and returns the page's elements.
const PAGES = {
  overview: "Overview",
  approvals: "Approvals",
  calls: "Calls",
  conversations: "Conversations",
  runs: "Runs",
  agents: "Agents",
  providers: "Providers",
  mail: "Mail",
  tools: "Try a tool",
};
const THEMES = ["auto", "light", "dark"];

let leaving = new AbortController();

async function route() {
  if (location.hash.startsWith("#link=")) return redeem(location.hash.slice("#link=".length));
  if (!whoami()) return showLogin();
  if (!document.querySelector("nav")) showFrame();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const [name, id] = (path || (await firstPage())).split("/");
  const known = Object.hasOwn(PAGES, name);
  const page = known ? (await import(`./pages/${name}.js`)).default : () => empty("There is no such page", "Pick one.");
  if (signal.aborted) return;
  for (const one of document.querySelectorAll("nav a")) one.ariaCurrent = one.hash === `#/${name}` ? "page" : null;
  document.title = `${known ? PAGES[name] : "Not found"} · Substrate`;
  const main = document.querySelector("main");
  fill(main, page({ id: id && decodeURIComponent(id), query: new URLSearchParams(query), signal }));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function firstPage() {
  return (await askIfAllowed("admin.status").catch(() => true)) ? "overview" : "approvals";
}

async function redeem(secret) {
  history.replaceState(null, "", location.pathname);
  document.body.replaceChildren();
  await logIn(`Link ${secret}`).then(route, (error) => (whoami() ? route() : showLogin(error.message)));
}

function showLogin(problem) {
  leaving.abort();
  const token = h("input", {
    id: "token",
    type: "password",
    autocomplete: "off",
    required: true,
    placeholder: "sbt_…",
  });
  const fault = h(".fault", { role: "alert" }, problem);
  function onsubmit(event) {
    event.preventDefault();
    const text = token.value
      .trim()
      .replace(/^Bearer\s+/i, "")
      .replace(/[^!-~]/g, "");
    logIn(`Bearer ${text}`).then(route, (error) => fill(fault, error.message));
  }
  const advice = h("p.quiet", "On the broker's machine, ", h("code", "substrate console"), " logs you in without one.");
  const fields = [h("label", { for: "token" }, "Your token"), token, h("button.primary", "Log in")];
  fill(document.body, h("main.login", h("form.card.stack", { onsubmit }, h("h1", brand()), fault, fields, advice)));
  token.focus();
}

function showFrame() {
  const waiting = h("span.count", { hidden: true });
  const links = Object.entries(PAGES).map(([name, title]) =>
    h("a", { href: `#/${name}` }, title, name === "approvals" && waiting),
  );
  const skip = h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the page");
  const leave = h("button.plain", { onclick: () => logOut().finally(() => showLogin()) }, "Log out");
  const account = h(".account", h("span.who", { title: whoami().broker }, whoami().agent), themeButton(), leave);
  const header = h("header", brand(), h("nav", { "aria-label": "Pages" }, links), account);
  fill(document.body, skip, h(".frame", header, h("main", { tabindex: -1 })), h(".toasts", { role: "status" }));
  countWaiting(waiting);
}

function countWaiting(element) {
  const stop = new AbortController();
  async function update() {
    if (!element.isConnected) return (clearInterval(timer), stop.abort());
    if (document.hidden) return;
    const held = await askIfAllowed("admin.approvals").catch(() => undefined);
    if (held === null) return (clearInterval(timer), stop.abort());
    element.hidden = !held?.approvals.length;
    fill(element, held?.approvals.length, held?.next && "+");
  }
  const timer = setInterval(update, 5000);
  addEventListener("refresh", update, { signal: stop.signal });
  update();
}

const brand = () => h("span.brand", h("img", { src: "logo.svg", alt: "" }), "Substrate");

function themeButton() {
  const label = () => `Theme: ${document.documentElement.dataset.theme}`;
  function onclick({ currentTarget }) {
    const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("substrate theme", (document.documentElement.dataset.theme = next));
    fill(currentTarget, label());
  }
  return h("button.plain", { onclick }, label());
}

document.documentElement.dataset.theme = localStorage.getItem("substrate theme") ?? "auto";
addEventListener("hashchange", route);
addEventListener("loggedout", ({ detail }) => showLogin(detail));
route();
