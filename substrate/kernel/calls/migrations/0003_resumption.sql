-- What another node, or the next start, needs to go on with the call, as JSON. NULL if it cannot, and once it has ended.
ALTER TABLE calls ADD COLUMN resumption BLOB;
