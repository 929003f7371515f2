"""Providers as A2A agents."""

from substrate.adapter import Adapter


class DoorAdapter(Adapter):
    kind = "a2a"
