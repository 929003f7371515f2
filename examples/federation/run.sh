#!/bin/sh
# Two organisations' brokers on one machine. Everything is kept in a folder that is deleted at the end.
set -eu
here=$(dirname "$0")
work=$(mktemp -d)
brokers=
trap 'kill $brokers || true; wait; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

shop() { substrate "$@" --home "$work/shop"; }
carrier() { substrate "$@" --home "$work/carrier"; }
member() { python -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }

for name in shop carrier; do
  substrate serve "$here/$name.yaml" --home "$work/$name" --grpc 127.0.0.1:0 --http 127.0.0.1:0 2>"$work/$name.log" &
  brokers="$brokers $!"
done
for name in shop carrier; do
  tries=0
  until [ -e "$work/$name/broker.json" ]; do
    [ $((tries += 1)) -le 300 ] || { cat "$work/$name.log" >&2; exit 1; }
    sleep 0.1
  done
done

echo "# The carrier invites, and the shop accepts. Each says what the other may call."
carrier didcomm invite shop --provides --allow 'parcels.*' --allow substrate.send:dispatcher >"$work/invitation"
shop didcomm accept carrier - --allow billing.refund --allow substrate.send:support <"$work/invitation"

echo "# Each side's agents call the other's tools."
shop call carrier.parcels.book '{"order": "A-1001", "kilos": 2}' --as support --json >"$work/call.json"
carrier call shop.billing.refund '{"order": "A-1002", "amount": 5}' --as dispatcher

echo "# The carrier's own rules still hold."
shop call carrier.parcels.book '{"order": "A-1003", "kilos": 80}' --as support 2>&1 || true

echo "# Mail crosses too."
shop send dispatcher@carrier "A-1001 is fragile." --as support
carrier receive --as dispatcher --max 1 --wait 30s

echo "# The carrier's receipt is inside the shop's, and verifies with nothing but the carrier's key."
shop didcomm receipt "$(member id <"$work/call.json")" >"$work/theirs.json"
member result <"$work/theirs.json"
substrate audit verify --alone --receipt "$work/theirs.json" --did "$(member did <"$work/carrier/broker.json")"

shop didcomm unpair carrier
