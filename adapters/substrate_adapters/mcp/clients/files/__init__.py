"""The two syntaxes in which clients keep their settings."""
