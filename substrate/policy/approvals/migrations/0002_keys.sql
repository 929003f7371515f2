-- Only a call that was made without an idempotency key can be found by its likeness. For any other, `asked` is its id.
UPDATE approvals SET asked = call_id
WHERE EXISTS (SELECT 1 FROM calls WHERE calls.id = approvals.call_id AND idempotency_key IS NOT NULL);
