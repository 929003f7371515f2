"""The operator's tools for agents, tokens and groups. The roster that they change is in `kernel/agents`."""
