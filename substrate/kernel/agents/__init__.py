"""Who the agents are, how they prove it, and what they may do."""
