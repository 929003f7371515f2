-- A rate counts by slices of its period. `used` and `ends_ms` are those of the newest slice, and this has the ones before
-- it, newest first, each as "USED:ENDS_MS ".
ALTER TABLE limit_counters ADD COLUMN earlier TEXT NOT NULL DEFAULT '';
