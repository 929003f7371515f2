"""What every layer uses: errors, strict JSON, time, units, files, schemas and CEL."""
