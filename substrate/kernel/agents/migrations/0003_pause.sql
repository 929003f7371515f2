-- Beside `state`, so that a reload of the config, which sets that, leaves a pause as it is.
ALTER TABLE agents ADD COLUMN paused BOOLEAN NOT NULL DEFAULT FALSE;
