// What is behind the broker, and how each is doing.

import { ask, askIfAllowed } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, code, count, empty, facts, folded, link, live, protocolName } from "../parts.js";

export default function providers({ signal }) {
  const load = async () => {
    const [status, traffic] = await Promise.all([ask("admin.status"), askIfAllowed("admin.traffic")]);
    return [status.providers, traffic?.flows];
  };
  return [h("h1", "Providers"), live(signal, load, draw, 3)];
}

function draw([found, flows]) {
  if (!found.length)
    return card(
      null,
      empty("No providers", "Put a server behind the broker.", "substrate wrap clock -- mcp-server-time"),
    );
  const failedFirst = found.toSorted((a, b) => (b.state === "failed") - (a.state === "failed"));
  return h(
    ".columns.providers",
    failedFirst.map((one) =>
      provider(
        one,
        flows?.filter((flow) => flow.provider === one.name),
      ),
    ),
  );
}

function provider({ name, kind, state, tools, withheld, cause, stderr, pids, protocol }, flows) {
  const sum = (key) => flows.reduce((total, flow) => total + flow[key], 0);
  const output = code(stderr.join("\n"), `stderr ${name} text`);
  return card(
    [name, " ", badge(state)],
    cause && h(state === "failed" ? ".fault" : "p.quiet", cause),
    facts([
      ["Kind", protocolName(kind)],
      ["Protocol", protocol !== protocolName(kind) && protocol],
      [
        "Tools",
        [
          link(`#/tools?search=${name}.`, count(tools, "tool")),
          withheld > 0 && [", ", link("#/approvals", `${withheld} withheld`)],
        ],
      ],
      [
        "Lately",
        flows && link(`#/calls?tool=${name}.*`, `${count(sum("calls"), "call")}, ${count(sum("errors"), "error")}`),
      ],
      [pids.length > 1 ? "Process ids" : "Process id", pids.join(", ")],
    ]),
    stderr.length > 0 &&
      (state === "failed"
        ? [h("h3", "Its stderr"), output]
        : folded(`stderr ${name}`, `Its stderr, ${count(stderr.length, "line")}`, output)),
    h(".actions", starter(name, state)),
  );
}

function starter(name, state) {
  const [label, tool] =
    state === "disabled" ? ["Enable", "admin.provider_enable"] : ["Restart", "admin.provider_restart"];
  async function start() {
    const now = await ask(tool, { name });
    if (now.state === "failed") throw new Error(`${name} has failed. ${now.cause ?? ""}`);
    return `${name} is ${now.state}.`;
  }
  const question = state === "ready" && `Restart ${name}? The outcome of calls that it is running becomes unknown.`;
  return button(label, start, { key: `start ${name}`, question });
}
