protocol: rounds
description: >-
  Synchronous rounds among neighbours on a graph. In each round every node says one thing, which its neighbours hear
  when the round is over. Then each gives its answer. A node that misses a deadline is named, and the rest go on.
roles: {node: 2..128}
vars:
  graph:
    description: Each node's neighbours.
    input: {type: object, additionalProperties: {type: array, items: {type: string}}}
    seen_by: []
  rounds: {input: {type: integer, minimum: 1, maximum: 256}}
  answers: {initial: [], seen_by: []}
start: checking
states:
  checking:
    then:
      - {when: "roles.node.all(node, node in vars.graph)", to: talking}
      - malformed
  talking:
    description: Say what your neighbours should know. You hear what they said once all have spoken.
    tell: {round: visit, neighbours: "vars.graph[agent]"}
    limit: {visits: 256, to: answering}
    moves:
      say: {by: node, seen_among: "vars.graph[agent]", sealed: true, repeatable: true}
    then: &next
      - {when: "visit < vars.rounds", to: talking}
      - answering
    deadline: {after: 10m, to: *next}
  answering:
    description: Give your final answer.
    tell: {neighbours: "vars.graph[agent]"}
    moves:
      answer: {by: node, seen_by: [], repeatable: true}
    then: {set: {answers: "moves.map(one, {'by': one.by, 'answer': one.body})"}, to: answered}
    deadline:
      after: 10m
      to: {set: {answers: "moves.map(one, {'by': one.by, 'answer': one.body})"}, to: incomplete}
  answered: {end: success, result: vars.answers, seen_by: []}
  incomplete: {end: failure, result: vars.answers, seen_by: []}
  malformed: {end: failure, description: The graph must list every node.}
