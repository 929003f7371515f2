protocol: review
description: An author drafts, and revises until most of the reviewers accept.
roles: {author: 1, reviewer: 1..5}
vars:
  objections: {description: How many reviewers have asked for changes to the latest draft., initial: 0}
  unheard: {description: The reviewers that had not answered when it went back to the author., initial: []}
start: drafting
max_moves: 60
states:
  drafting:
    description: The author submits a draft that meets the goal, and answers any comments on the last one.
    deadline: {after: 30m, to: abandoned}
    limit: {visits: 5, to: rejected}
    moves:
      submit:
        description: Hand in the whole draft, not only what has changed.
        by: author
        schema:
          type: object
          required: [text]
          properties: {text: {type: string, minLength: 1}}
          additionalProperties: false
        set: {objections: "0", unheard: "[]"}
        to: reviewing
      accept: &late
        description: You would have accepted the last draft. It has gone back to the author all the same.
        by: reviewer
        among: vars.unheard
        optional: true
        late: true
        repeatable: true
      revise:
        <<: *late
        description: Add your comment on the last draft, which has gone back to the author.
        schema: &comment {type: object, required: [comment], properties: {comment: {type: string, minLength: 1}}}
  reviewing:
    description: Each reviewer accepts the draft, or says what must change. The majority decides.
    then: &back {set: {unheard: awaited}, to: drafting}
    deadline:
      after: 15m
      to:
        - {<<: *back, when: 2 * vars.objections >= size(roles.reviewer)}
        - abandoned
    moves:
      accept: {description: The draft meets the goal as it is., by: reviewer, repeatable: true, quorum: majority, to: accepted}
      revise:
        description: Say what must change before you can accept the draft.
        by: reviewer
        schema: *comment
        set: {objections: vars.objections + 1}
        quorum: majority
        to: *back
  accepted: {end: success, result: last.submit.body}
  rejected: {end: failure}
  abandoned: {end: failure}
