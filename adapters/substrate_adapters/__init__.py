"""The adapters that ship with Substrate. Each joins the broker as an `Adapter`, and none imports another.

Unlike an outside adapter, they also use parts of the broker that `substrate.adapter` does not promise to keep.
"""
