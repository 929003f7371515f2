"""Durable calls.

A call is on disk before it is dispatched, and its outcome is on disk before anyone hears it. Doors speak to the
`Gateway`; the `Runner` takes each admitted request through record, dispatch and outcome; the `Recorder` writes.
"""
