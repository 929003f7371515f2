"""Reading and checking the ledger, which `kernel/ledger` writes.

feature      The built-in tools that list, export and prove entries.
remote       A caller's side of those tools.
exportfile   Exports on disk.
saved        Checkpoints and receipts on disk.
"""
