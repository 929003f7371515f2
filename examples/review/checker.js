// A reviewer with no SDK, which signs its own moves. It wants a release note to name its version.
"use strict";

const { keyAt, send } = require("../node/agent.js");

async function review(keyFile, address) {
  if (!address) throw new Error("node checker.js KEY_FILE HOST:PORT");
  const key = keyAt(keyFile);
  const use = async (tool, terms) => {
    const { record, result } = await send(key, address, `substrate.conversation_${tool}`, JSON.stringify(terms));
    if (record.error) throw new Error(record.error.message);
    return result.structuredContent;
  };

  let id;
  for (;;) {
    const { brief } = await use("wait", { id });
    id = brief?.id;
    if (brief?.outcome) return console.log(`checker: ${brief.outcome.end}`);
    if (!brief?.your_turn) continue;
    const draft = brief.history.findLast((line) => line.move === "submit").body.text;
    const choice = /\d+\.\d+/.test(draft) ? { move: "accept" } : { move: "revise", body: { comment: "Which version?" } };
    console.log(`checker: ${choice.move}`);
    await use("move", { id, turn: brief.turn, ...choice });
  }
}

review(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
