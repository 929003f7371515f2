"""The ways in that are part of the broker. MCP, A2A and DIDComm are adapters."""
