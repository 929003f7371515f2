protocol: consensus
description: >-
  Members propose a value in rounds until all propose the same. One that misses a deadline is left out from then on, and
  the rest go on as long as they are more than half.
roles: {member: 2..128}
vars:
  rounds: {description: The most rounds., input: {type: integer, minimum: 1, maximum: 20}, initial: 5}
  active: {description: The members that have missed no deadline., initial: []}
  proposed: {description: What the `active` members proposed in the last round., initial: []}
start: seating
states:
  seating:
    then: {set: {active: roles.member}, to: proposing}
  proposing:
    description: >-
      Each active member proposes a value, and sees the others' when the round is over. It ends well only if all
      values are exactly equal, so copy the one that you can agree to, letter for letter.
    tell: {round: visit}
    limit: {visits: 20, to: no_agreement}
    moves:
      propose:
        description: Propose a value. You may keep your last one.
        by: member
        among: vars.active
        schema:
          type: object
          required: [value]
          properties:
            value: {type: [string, number, boolean], maxLength: 1000, minimum: -9007199254740991, maximum: 9007199254740991}
            reason: {description: Why the others should agree., type: string, maxLength: 2000}
          additionalProperties: false
        sealed: true
        repeatable: true
    then: &close
      set: {active: "moves.map(one, one.by)", proposed: "moves.map(one, one.body.value)"}
      to: comparing
    deadline: {after: 5m, to: *close}
  comparing:
    then:
      - {when: 2 * size(vars.active) <= size(roles.member), to: too_few}
      - {when: "vars.proposed.all(value, value == vars.proposed[0])", to: agreed}
      - {when: visit < vars.rounds, to: proposing}
      - no_agreement
  agreed: {end: success, result: "{'value': vars.proposed[0], 'by': vars.active}"}
  no_agreement: {end: failure, result: vars.proposed}
  too_few: {end: failure, description: Half of the members or more have missed a deadline.}
