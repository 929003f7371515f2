"""A2A in both directions: `agents` wraps A2A agents as providers, and `door` publishes providers as A2A agents."""
