protocol: vote
description: >-
  A vote on the goal. Nobody sees another's vote until all have voted or time is up. It passes if enough approve: by
  default, more than half of all the voters.
roles: {voter: 1..200}
vars:
  needed:
    description: How many must approve. 0 stands for more than half of the voters.
    input: {type: integer, minimum: 0, maximum: 200}
    initial: 0
  cast: {initial: [], seen_by: []}
  tally: {description: The count once voting has closed., seen_by: voter}
start: preparing
states:
  preparing:
    then:
      - {when: vars.needed > size(roles.voter), to: impossible}
      - {set: {needed: "vars.needed > 0 ? int(vars.needed) : size(roles.voter) / 2 + 1"}, to: voting}
  voting:
    description: Each voter votes once on the goal, by its own judgement.
    moves:
      approve: &ballot
        description: Vote for it.
        by: voter
        schema:
          type: [object, "null"]
          properties: {reason: {type: string, maxLength: 500}}
          additionalProperties: false
        sealed: true
        repeatable: true
      reject: {<<: *ballot, description: Vote against it.}
      abstain: {<<: *ballot, description: Take no side. This does not count as approval.}
    then: &close {set: {cast: "moves.map(one, one.move)"}, to: counting}
    deadline: {after: 10m, to: *close}
  counting:
    then:
      set:
        tally: >-
          {'approve': size(vars.cast.filter(one, one == 'approve')),
          'reject': size(vars.cast.filter(one, one == 'reject')),
          'abstain': size(vars.cast.filter(one, one == 'abstain')), 'absent': size(roles.voter) - size(vars.cast)}
      to: deciding
  deciding:
    then:
      - {when: vars.tally.approve >= vars.needed, to: passed}
      - {when: vars.tally.approve + vars.tally.absent >= vars.needed, to: undecided}
      - rejected
  passed: {end: success, result: vars.tally}
  rejected: {end: failure, result: vars.tally}
  undecided: {end: failure, result: vars.tally, description: Those who did not vote could have carried it.}
  impossible: {end: failure, description: More approvals are needed than there are voters.}
