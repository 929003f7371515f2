"""Keeps the store from growing for ever, by running each feature's pruners. The ledger is never pruned."""
