"""The wire contract, generated from proto/substrate/v1 by `make proto`."""
