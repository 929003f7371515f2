"""The append-only record of what happened. docs/guides/operate/ledger.md gives the formats.

entry       A receipt, a note or a hand-over, signed by the broker and written with the transaction that it tells of.
position    An entry's place in the Merkle tree, from 0. An entry without one yet is unsealed.
seal        The broker's signed statement of which entries took the next positions, and of the root after them.
checkpoint  A signed size and root, for keeping where the broker cannot reach.
hand-over   The entry with which one key of the broker's passes the ledger to the next. See `model/lineage`.
opening     The signed first line of an export, which says how far the export reaches.

Writing: `ledger` appends, `sealer` gives positions and changes keys, `publisher` saves checkpoints.
Reading: `tree` and `queries`. The tools that offer them are in `features/audit`.
Checking: `verifier` follows a whole ledger, `inspection` feeds it a store, and `kept` holds one call to its receipt.
`merkle`, `records`, `checkpoint` and `verifier` do no I/O.
"""
