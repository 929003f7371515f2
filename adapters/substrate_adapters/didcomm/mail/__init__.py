"""Mail between agents and peers. Begin with `mailboxes`; `sender` posts what waits for a peer."""
