# The library's `rounds`, with a memory of what each node last said, and reminders for those who owe an answer.
# `refereed.protocol_for` adds each task's name, schemas and guard.
description: Rounds among neighbours, in which each is held to what it has said and been told.
roles: {chair: 1, node: 2..128}
vars:
  graph: {input: {type: object}, seen_by: []}
  rounds: {input: {type: integer, minimum: 1, maximum: 256}}
  colours: {input: {type: integer}}
  said: {initial: [], seen_by: []}
  owing: {initial: [], seen_by: []}
  answers: {initial: [], seen_by: []}
start: talking
states:
  talking:
    description: Tell your neighbours your choice so far.
    tell: &tell
      known: vars.said.filter(k, k.name == agent || k.name in vars.graph[agent])
    limit: {visits: 256, to: unfinished}
    moves:
      say: {by: node, seen_among: "vars.graph[agent]", sealed: true, repeatable: true}
      adjourn: &adjourn {by: chair, optional: true, to: unfinished}
    then: &next
      - when: visit < vars.rounds
        set: {said: &said "moves.map(one, one.body) + vars.said.filter(k, k.name in awaited)"}
        to: talking
      - {set: {said: *said, owing: roles.node}, to: answering}
    deadline: {after: 10m, to: *next}
  answering:
    description: Give your final answer.
    tell: *tell
    limit: {visits: 4, to: unfinished}
    moves:
      answer:
        by: node
        among: vars.owing
        when: vars.said.all(k, k.name != agent || k.choice == body.choice)
        hint: Your answer must be the choice that you last told your neighbours.
        seen_by: []
        repeatable: true
      adjourn: *adjourn
    then: {set: {answers: vars.answers + moves}, to: answered}
    deadline:
      after: 10m
      to: {set: {answers: vars.answers + moves, owing: awaited}, to: answering}
  answered: {end: success, result: vars.answers, seen_by: []}
  unfinished: {end: failure, result: vars.answers, seen_by: []}
