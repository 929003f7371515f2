// Who may do what, and what each has spent.

import { ask, askIfAllowed, askWidest, whoami } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, chip, empty, link, live, table, when } from "../parts.js";

const MOST_ROWS = 200;

export default function agents({ query, signal }) {
  const wanted = query.get("name") ?? "";
  const load = () =>
    Promise.all([
      askIfAllowed("admin.agent_list"),
      askIfAllowed("admin.group_list"),
      askWidest("usage", { by: ["agent"] }),
    ]);
  return [h("h1", "Agents"), search(wanted), live(signal, load, (found) => draw(wanted, ...found), 5)];
}

function search(value) {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = `#/agents?${new URLSearchParams(new FormData(event.currentTarget))}`;
  }
  const input = h("input", { name: "name", type: "search", value, placeholder: "Name", "aria-label": "Name" });
  return h("form.actions", { role: "search", onsubmit }, input, h("button", "Search"));
}

function draw(wanted, listed, grouped, usage) {
  const fits = (name) => name.includes(wanted.trim());
  const budgets = usage.budgets.filter(({ owner }) => fits(owner));
  const barred = empty(
    "This needs a right that you lack",
    `To see the agents takes admin.agent_list. Spent this month: ${usage.total}.`,
  );
  return [
    card(
      null,
      listed
        ? roster(
            listed.agents.filter(({ name }) => fits(name)),
            usage,
          )
        : barred,
    ),
    budgets.length > 0 && card("Budgets", bounded(BUDGET, budgets)),
    grouped?.groups.length > 0 && card("Groups", bounded(GROUP, grouped.groups)),
  ];
}

function roster(found, usage) {
  const spent = new Map(usage.spent.map((one) => [one.agent, one.cost]));
  const columns = {
    Agent: ({ name }) => link(`#/calls?agent=${name}`, name),
    State: ({ state, paused }) => badge(paused ? "paused" : state),
    Rights: ({ allow, groups }) =>
      allow.length || groups.length
        ? [allow.map(chip), groups.map((name) => chip(`group ${name}`))]
        : h("span.quiet", "none"),
    "This month": ({ name }) => spent.get(name) ?? "–",
    Action: (agent) => agent.state === "active" && agent.name !== whoami().agent && pauser(agent),
  };
  return found.length
    ? bounded(columns, found)
    : empty("No agent matches", "Try a part of its name, or add one.", "substrate agent add NAME --allow 'clock.*'");
}

function pauser({ name, paused }) {
  const key = `pause ${name}`;
  if (paused)
    return button("Resume", () => ask("admin.agent_resume", { name }).then(() => `${name} may go on.`), { key });
  const pause = () => ask("admin.agent_pause", { name }).then(() => `${name} is paused.`);
  return button("Pause", pause, { key, kind: "danger", question: `Pause ${name}? Its running calls are stopped.` });
}

const BUDGET = {
  Limit: (one) => one.limit,
  For: (one) => (one.owner ? `${one.per} ${one.owner}` : "everybody"),
  Used: (one) => [`${one.used} of ${one.budget}`, gauge(Number(one.used), Number(one.left))],
  Left: (one) => one.left,
  Renews: (one) => one.renews && when(one.renews),
};

const GROUP = {
  Group: (one) => one.name,
  Rights: (one) => one.allow.map(chip),
  Members: (one) => one.members.map(chip),
};

function gauge(used, left) {
  const share = left ? used / (used + left) : 1;
  const tone = share === 1 ? "bad" : share > 0.8 ? "warn" : "good";
  return h(`span.gauge.${tone}`, h("span", { style: { width: `${100 * share}%` } }));
}

const bounded = (columns, rows) => [
  table(columns, rows.slice(0, MOST_ROWS)),
  rows.length > MOST_ROWS && h("p.quiet", `These are the first ${MOST_ROWS} of ${rows.length}.`),
];
