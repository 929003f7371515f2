"""Providers offer tools, and the catalogue says which provider offers which."""
