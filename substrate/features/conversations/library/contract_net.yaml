protocol: contract_net
description: >-
  A manager announces a task, contractors make offers that only the manager sees, and one is awarded the task. If it
  fails to deliver, the manager may award the task to another, up to three in all.
roles: {manager: 1, contractor: 1..100}
vars:
  candidates: {description: Those whose offers still stand., initial: [], seen_by: manager}
  winner: {description: Who was last awarded the task.}
start: announcing
states:
  announcing:
    description: The manager describes the task.
    deadline: {after: 10m, to: abandoned}
    moves:
      announce:
        description: Say what is to be done, and how you will choose among the offers.
        by: manager
        schema: &text {type: object, required: [text], properties: {text: {type: string, minLength: 1}}}
        to: offering
  offering:
    description: Each contractor makes an offer or declines. No other contractor sees it.
    then: &offered
      - {when: size(vars.candidates) > 0, to: awarding}
      - unawarded
    deadline: {after: 10m, to: *offered}
    moves:
      offer:
        description: Offer to do the task.
        by: contractor
        schema:
          type: object
          required: [plan]
          properties:
            plan: {description: How you would do it., type: string, minLength: 1}
            cost: {description: In the unit that the announcement names., type: number, minimum: 0}
        seen_by: manager
        set: {candidates: "vars.candidates + [agent]"}
      decline: {description: Make no offer., by: contractor, seen_by: manager}
  awarding:
    description: The manager chooses one of the `candidates`.
    limit: {visits: 3, to: unawarded}
    deadline: {after: 10m, to: abandoned}
    moves:
      award:
        description: Give the task to one contractor.
        by: manager
        schema: {type: object, required: [to], properties: {to: {description: The contractor's name., type: string}}}
        when: body.to in vars.candidates
        hint: "`to` must be one of the `candidates`."
        set: {winner: body.to, candidates: "vars.candidates.filter(name, name != body.to)"}
        to: working
      withdraw: {description: Take none of the offers., by: manager, to: unawarded}
  working:
    description: The `winner` does the task that was announced.
    deadline: {after: 1h, to: *offered}
    moves:
      deliver:
        description: Hand in the finished result, not a plan or a promise.
        by: contractor
        among: "[vars.winner]"
        schema: *text
        seen_by: manager
        to: checking
      give_up:
        description: Say why you cannot do the task.
        by: contractor
        among: "[vars.winner]"
        schema: &reason {type: object, required: [reason], properties: {reason: {type: string, minLength: 1}}}
        seen_by: manager
        to: *offered
  checking:
    description: The manager compares the result with the task.
    deadline: {after: 10m, to: abandoned}
    moves:
      accept: {description: The result is what was asked for., by: manager, to: done}
      reject:
        description: Say what is wrong with the result. You may then award the task to another.
        by: manager
        schema: *reason
        seen_among: "[vars.winner]"
        repeatable: true
        to: *offered
  done: {end: success, result: "{'by': vars.winner, 'text': last.deliver.body.text}", seen_by: manager}
  unawarded: {end: failure, description: No contractor is left to do the task.}
  abandoned: {end: failure}
