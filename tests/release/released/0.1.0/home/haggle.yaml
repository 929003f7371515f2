protocol: haggle
roles: {seller: 1, buyer: 1}
start: offering
states:
  offering:
    deadline: {after: 32850d, to: abandoned}
    moves:
      offer: {by: seller, schema: {type: object, required: [price]}, to: deciding}
  deciding:
    deadline: {after: 32850d, to: abandoned}
    moves:
      accept: {by: buyer, to: sold}
  sold: {end: success, result: last.offer.body}
  abandoned: {end: failure}
