workflow: fulfil
description: Reserve an item, take payment and pack it. A large order waits for a person.
input:
  type: object
  required: [order, item, amount]
  properties: {order: {type: string}, item: {type: string}, amount: {type: integer}}
steps:
  reserve:
    call: warehouse.reserve
    with: &item {item: "${{ input.item }}"}
    undo: {call: warehouse.release, with: *item}
  charge:
    call: billing.charge
    with: &payment {order: "${{ input.order }}", amount: "${{ input.amount }}"}
    retry: {times: 2, backoff: 100ms}
    undo: {call: billing.refund, with: *payment}
  review:
    needs: [reserve, charge]
    when: input.amount > 1000
    approval: "Send out ${{ input.order }}, which is worth ${{ input.amount }}?"
  pack:
    needs: [review]
    call: packer.pack
    with: {order: "${{ input.order }}", item: "${{ input.item }}"}
  announce:
    call: substrate.publish
    with: {topic: orders.packed, body: "${{ steps.pack.value }}"}
output: "${{ steps.pack.value }}"
