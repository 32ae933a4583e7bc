-- The fleet's counts, each of which holds until the next. There is one series for each step.
CREATE TABLE history (
    -- In seconds, as `taken` is since 1970.
    step BIGINT NOT NULL,
    taken BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (step, taken)
);
