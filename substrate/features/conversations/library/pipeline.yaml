protocol: pipeline
description: >-
  Work passes through the stages in the order in which they are named. Each sees only what the one before it handed
  off, and the last one's work is the result, which the opener gets.
roles: {stage: 1..100}
vars:
  instructions:
    description: What each stage is to do, in their order.
    input: {type: array, items: {type: string}}
    initial: []
  done: {description: How many stages have handed off., initial: 0}
start: working
max_moves: 100
states:
  working:
    description: The `current` stage does its `task`, on the last hand-off if there is one, and passes the work on.
    tell:
      current: roles.stage[vars.done]
      task: "vars.done < size(vars.instructions) ? vars.instructions[vars.done] : goal"
    limit: {visits: 100, to: stopped}
    deadline: {after: 30m, to: abandoned}
    moves:
      hand_off:
        description: Pass on the whole of the work. The next stage sees nothing from before you.
        by: stage
        among: &current "[roles.stage[vars.done]]"
        schema:
          type: object
          required: [text]
          properties: {text: {type: string, minLength: 1}}
          additionalProperties: false
        seen_among: "vars.done + 1 < size(roles.stage) ? [roles.stage[vars.done + 1]] : []"
        set: {done: vars.done + 1}
        to:
          - {when: vars.done < size(roles.stage), to: working}
          - finished
      stop:
        description: Say why the work cannot go on.
        by: stage
        among: *current
        schema: {type: object, required: [reason], properties: {reason: {type: string, minLength: 1}}}
        to: stopped
  finished: {end: success, result: last.hand_off.body, seen_by: []}
  stopped: {end: failure, result: "{'by': last.stop.by, 'reason': last.stop.body.reason}"}
  abandoned: {end: failure}
