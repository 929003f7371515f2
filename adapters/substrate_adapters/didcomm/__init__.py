"""DIDComm v2.1."""

from substrate.adapter import Adapter


class DidcommAdapter(Adapter):
    kind = "didcomm"
