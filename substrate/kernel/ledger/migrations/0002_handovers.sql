-- Finds the few hand-overs of the broker's key, and costs the other entries nothing.
CREATE INDEX ledger_handovers ON ledger (position) WHERE kind = 'handover';
