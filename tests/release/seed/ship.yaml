workflow: ship
input: {type: object, required: [item]}
steps:
  before: {call: shop.price, with: {item: "${{ input.item }}"}}
  deal: {conversation: {protocol: haggle, roles: {seller: [sam], buyer: [bea]}}, needs: [before]}
  go: {signal: go, needs: [before]}
  after: {call: shop.price, with: {item: "${{ steps.go.value }}"}, needs: [deal]}
output: "${{ [steps.before.value, steps.deal.value.result.price, steps.after.value] }}"
