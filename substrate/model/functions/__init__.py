"""Python functions as tools, the same inside the broker and in an agent that provides them."""
