protocol: review
description: An author drafts, and revises until most of the reviewers accept.
roles: {author: 1, reviewer: 1..5}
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
        to: reviewing
  reviewing:
    description: Each reviewer accepts the draft, or says what must change.
    deadline: {after: 15m, to: abandoned}
    then: drafting
    moves:
      accept: {description: The draft meets the goal as it is., by: reviewer, repeatable: true, quorum: majority, to: accepted}
      revise:
        description: Say what must change before you can accept the draft.
        by: reviewer
        schema: {type: object, required: [comment], properties: {comment: {type: string, minLength: 1}}}
  accepted: {end: success, result: last.submit.body}
  rejected: {end: failure}
  abandoned: {end: failure}
