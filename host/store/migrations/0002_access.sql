CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL,
    -- In seconds since 1970.
    expiry BIGINT,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX tokens_by_hash ON tokens (hash);

-- The answers to orders that came with an idempotency key.
CREATE TABLE receipts (
    -- A hash of the key and the token.
    id TEXT PRIMARY KEY,
    -- A hash of what was asked.
    request TEXT NOT NULL,
    expiry BIGINT NOT NULL,
    answer TEXT NOT NULL
);
CREATE INDEX receipts_by_expiry ON receipts (expiry);

-- For lists by status. Every phase meets the condition, which keeps other statements off these.
CREATE INDEX machines_by_phase ON machines (environment, phase, id) WHERE phase <> '';
CREATE INDEX members_by_phase ON machines (pool, phase, id) WHERE pool IS NOT NULL AND phase <> '';
