#!/bin/sh
# Calls a tool with nothing but an API token. grpcurl learns the service by reflection, and the broker signs the draft.
# Usage: SUBSTRATE_TOKEN=$(substrate token create support) sh grpcurl.sh [HOST:PORT]
set -eu
: "${SUBSTRATE_TOKEN:?is not set. Get one with: substrate token create support}"

# grpcurl writes protobuf's bytes as base64, so the arguments go in that way and the result comes out that way.
body=$(printf '%s' '{"order": "A-1003", "amount": 10}' | base64 | tr -d '\n')

# grpcurl expands the variable itself, which keeps the token out of the process list.
grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${SUBSTRATE_TOKEN}' \
  -d "{\"draft\": {\"tool\": \"billing.refund\", \"body\": \"$body\"}}" \
  "${1:-127.0.0.1:7450}" substrate.v1.BrokerService/Call
