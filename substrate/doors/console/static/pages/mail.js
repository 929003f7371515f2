// How full the mailboxes are, and the letters that nobody took.

import { askWidest } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, chip, count, empty, facts, json, link, live, pager, table, when } from "../parts.js";

export default function mail({ query, signal }) {
  const [mailbox, cursor] = [query.get("mailbox") ?? undefined, Number(query.get("cursor")) || 0];
  const load = () => Promise.all([askWidest("mailbox_list"), askWidest("dead_list", { mailbox, cursor })]);
  const title = mailbox ? [link("#/mail", "Mail"), " / ", mailbox] : "Mail";
  return [h("h1", title), live(signal, load, (found) => draw(...found, mailbox, cursor), 3)];
}

function draw({ mailboxes }, { letters, next }, mailbox, cursor) {
  const shown = mailboxes.filter((one) => [undefined, one.mailbox].includes(mailbox));
  if (!shown.length && !letters.length) {
    return card(
      null,
      empty("No mail yet", "A mailbox is here once it has had a message.", "substrate send AGENT Hello"),
    );
  }
  const none = empty("No dead letters", "A message comes here if it expires, is rejected, or is never acknowledged.");
  return [
    card("Mailboxes", table(COLUMNS, shown)),
    h("h2", "Dead letters"),
    letters.length ? h(".columns", letters.map(deadLetter)) : card(null, none),
    pager("#/mail", !cursor, next && { cursor: next, ...(mailbox && { mailbox }) }, ["Oldest", "Later"]),
  ];
}

const COLUMNS = {
  Mailbox: ({ mailbox }) => link(`#/mail?${new URLSearchParams({ mailbox })}`, mailbox),
  Topic: ({ topic }) => topic,
  "Read by": ({ members }) => members.map(chip),
  Waiting: ({ messages }) => messages.toLocaleString(),
  Dead: ({ dead }) => (dead ? badge("failed", dead.toLocaleString()) : "0"),
  Size: ({ bytes }) => (bytes < 1024 ? count(bytes, "byte") : `${Math.round(bytes / 1024).toLocaleString()} KiB`),
};

function deadLetter(letter) {
  const { id, mailbox } = letter;
  const key = `${mailbox} ${id}`;
  const act = (tool, said) => () => askWidest(tool, { ids: [id], mailbox }).then(() => said);
  return card(
    [letter.from || "Somebody", " → ", mailbox, " ", badge("failed", letter.reason)],
    "body" in letter ? json(letter.body, key) : h("p.quiet", "Its body is too large to show, or lost."),
    facts([
      ["Note", letter.note],
      ["Topic", letter.topic],
      ["Attempts", letter.attempts],
      ["Sent", letter.sent && link(`#/calls/${id}`, when(letter.sent))],
      ["Died", when(letter.died)],
    ]),
    h(
      ".actions",
      button("Requeue", act("dead_requeue", "It will be delivered again."), { kind: "primary", key: `requeue ${key}` }),
      button("Discard", act("dead_discard", "Discarded."), {
        kind: "danger",
        key: `discard ${key}`,
        question: "Throw this letter away for good?",
      }),
    ),
  );
}
