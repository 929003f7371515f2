"""A2A agents as providers."""

from substrate.adapter import Adapter


class AgentsAdapter(Adapter):
    kind = "a2a"
