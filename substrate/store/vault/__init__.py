"""Secrets that the broker must be able to read again, such as OAuth tokens, encrypted in the store."""

from substrate.store.vault.vault import Kept, Label, Vault, reseal

__all__ = ["Kept", "Label", "Vault", "reseal"]
