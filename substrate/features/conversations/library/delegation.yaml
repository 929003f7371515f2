protocol: delegation
description: >-
  A manager gives tasks to workers, each of which sees only its own. The manager then accepts the results, or assigns
  again what is missing or wrong, for three rounds in all.
roles: {manager: 1, worker: 1..100}
vars:
  tasks: {description: This round's task for each worker., initial: {}, seen_by: manager}
  results: {description: What has been delivered in all rounds., initial: [], seen_by: manager}
start: assigning
states:
  assigning:
    description: The manager splits the goal into tasks.
    deadline: {after: 10m, to: abandoned}
    moves:
      assign: &assign
        description: Give tasks to some or all of the workers. Each sees only its own, so make each complete in itself.
        by: manager
        schema:
          type: object
          required: [tasks]
          properties:
            tasks:
              description: From a worker's name to its task.
              type: object
              minProperties: 1
              additionalProperties: {type: string, minLength: 1}
        when: body.tasks.all(name, name in roles.worker)
        hint: Each key of `tasks` must be the name of a worker.
        seen_by: []
        repeatable: true
        set: {tasks: body.tasks}
        to: working
  working:
    description: Each worker that has a `task` does it, and delivers the result. Only the manager sees it.
    tell: {task: "agent in vars.tasks ? vars.tasks[agent] : null"}
    limit: {visits: 3, to: unfinished}
    deadline: {after: 30m, to: checking}
    then: checking
    moves:
      deliver:
        description: Hand in the finished result of your task, not a plan or a promise.
        by: worker
        among: &busy roles.worker.filter(name, name in vars.tasks)
        about: tasks
        schema: {type: object, required: [text], properties: {text: {type: string, minLength: 1, maxLength: 32000}}}
        seen_by: manager
        repeatable: true
        set: {results: "vars.results + [{'by': agent, 'round': visit, 'text': body.text}]"}
      give_up:
        description: Say why you cannot do your task.
        by: worker
        among: *busy
        about: tasks
        schema: &reason {type: object, required: [reason], properties: {reason: {type: string, minLength: 1}}}
        seen_by: manager
        repeatable: true
  checking:
    description: The manager compares the `results` with the goal. A worker that is not among them has delivered nothing.
    tell: {rounds_left: 3 - visit}
    deadline: {after: 10m, to: abandoned}
    moves:
      accept:
        description: The results meet the goal.
        by: manager
        when: size(vars.results) > 0
        hint: At least one result must have been delivered.
        to: done
      assign: *assign
      abandon: {description: Say why the goal cannot be met., by: manager, schema: *reason, seen_by: [], to: unfinished}
  done: {end: success, result: vars.results, seen_by: manager}
  unfinished: {end: failure, result: vars.results, seen_by: manager}
  abandoned: {end: failure, result: vars.results, seen_by: manager}
