-- Providers that an operator switched off. They stay off across restarts.
CREATE TABLE disabled_providers (
    name TEXT PRIMARY KEY
);
