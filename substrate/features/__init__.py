"""What agents can do with the broker itself. Each folder is one feature, with its tables and its tools."""
