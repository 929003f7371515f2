"""The adapters that ship with Substrate. Each is written against `substrate.adapter` alone."""
