"""Calls that the broker undertakes to make on an agent's behalf, and whose outcomes it hands to the feature that asked.

Such a broker call is ordered in a transaction, is admitted at most once, and is reported exactly once: in the
transaction that records its outcome. So a feature that reacts there can neither miss an outcome nor see one twice.
"""
