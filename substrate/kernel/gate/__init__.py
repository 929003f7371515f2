"""Checks that have yet to move into their features."""
