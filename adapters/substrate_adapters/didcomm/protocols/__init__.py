"""The protocols that the broker speaks."""
