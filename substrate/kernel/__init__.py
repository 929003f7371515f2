"""What every call passes through: agents, the catalogue, routes, calls, the ledger. It knows no feature."""
