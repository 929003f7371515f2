"""What agents are doing, for people: one chain of calls as a trace, and recent calls as traffic."""
