"""What decides whether and how a call may run. Each folder is a feature that brings its own checks."""
