"""What every layer uses, and what knows nothing of brokers: errors, strict JSON, time, units, files, schemas and CEL."""
