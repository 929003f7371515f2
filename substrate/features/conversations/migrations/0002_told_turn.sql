-- The turn for which the agent was last told that it is awaited, until it is told otherwise. A move that names no turn
-- is meant for that one.
ALTER TABLE conversation_seats ADD COLUMN told_turn INTEGER;
