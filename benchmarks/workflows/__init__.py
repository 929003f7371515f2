"""What workflows cost: one step beside DBOS, and a thousand runs that wait."""
