protocol: sealed_bids
description: >-
  Each bidder makes one bid, which no other sees until bidding has closed. The highest wins, or the lowest if the opener
  says so. Of equal bids, the earliest wins.
roles: {bidder: 1..128}
vars:
  wins: {description: Which bid wins., input: {enum: [highest, lowest]}, initial: highest}
  bids: {description: All the bids once bidding has closed., initial: []}
  best: {description: The winning amount once bidding has closed.}
start: bidding
states:
  bidding:
    description: Each bidder bids once for what the goal describes, or passes. `wins` says which bid wins.
    moves:
      bid:
        description: Name your amount. It cannot be changed.
        by: bidder
        schema:
          type: object
          required: [amount]
          properties: {amount: {type: number, minimum: 0, maximum: 1000000000000000}}
          additionalProperties: false
        sealed: true
      pass: {description: Make no bid., by: bidder, schema: {type: [object, "null"], maxProperties: 0}, sealed: true}
    then: &close
      set: {bids: "moves.map(one, one.move == 'bid', {'by': one.by, 'amount': one.body.amount})"}
      to: comparing
    deadline: {after: 10m, to: *close}
  comparing:
    then:
      - {when: size(vars.bids) == 0, to: no_bids}
      - {when: "vars.wins == 'lowest'", set: {best: "min(vars.bids.map(one, one.amount))"}, to: won}
      - {set: {best: "max(vars.bids.map(one, one.amount))"}, to: won}
  won: {end: success, result: "vars.bids.filter(one, one.amount == vars.best)[0]"}
  no_bids: {end: failure}
