"""Secrets that the broker must be able to read again, such as OAuth tokens, encrypted in the store."""

from substrate.vault.vault import Kept, Label, Vault

__all__ = ["Kept", "Label", "Vault"]
