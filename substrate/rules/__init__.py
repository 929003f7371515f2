"""An operator's rules, which can deny a call that the rights allow, or hold it for approval."""
