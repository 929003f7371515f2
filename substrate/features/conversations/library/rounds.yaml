protocol: rounds
description: >-
  Synchronous rounds among neighbours on a graph. In each round every node says one thing, which its neighbours hear
  when the round is over. Then each gives its answer. A node that misses a deadline is named, and the rest go on.
roles: {node: 2..128}
vars:
  graph:
    description: Each node's neighbours.
    input:
      type: object
      maxProperties: 128
      additionalProperties: {type: array, maxItems: 128, items: {type: string}}
    seen_by: []
  rounds: {input: {type: integer, minimum: 1, maximum: 256}}
  answers: {initial: [], seen_by: []}
start: checking
states:
  checking:
    then:
      - {when: "size(vars.graph.filter(name, name in roles.node)) == size(roles.node)", to: talking}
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
      answer:
        by: node
        schema:
          description: A plain value, or a short list or map of them.
          maxLength: 2000
          minimum: -9007199254740991
          maximum: 9007199254740991
          maxItems: 16
          items: &plain
            type: [string, number, boolean, "null"]
            maxLength: 200
            minimum: -9007199254740991
            maximum: 9007199254740991
          maxProperties: 16
          propertyNames: {maxLength: 64}
          additionalProperties: *plain
        seen_by: []
        repeatable: true
        set: {answers: "vars.answers + [{'by': agent, 'answer': body}]"}
    then: answered
    deadline: {after: 10m, to: incomplete}
  answered: {end: success, result: vars.answers, seen_by: []}
  incomplete: {end: failure, result: vars.answers, seen_by: []}
  malformed: {end: failure, description: The graph must list every node.}
