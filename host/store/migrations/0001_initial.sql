-- A `record` column holds the whole record as JSON. The columns beside it repeat what queries need.
-- Both databases run these files; `database.rs` has the three types that PostgreSQL spells otherwise.

CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO counters VALUES ('machines', 0), ('events', 1);

CREATE TABLE environments (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL,
    state_bytes BIGINT NOT NULL DEFAULT 0,
    -- The machine whose containers it holds.
    host BIGINT
);
CREATE INDEX environments_by_host ON environments (host) WHERE host IS NOT NULL;

CREATE TABLE catalogs (
    environment TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- A spec is deleted with its last machine.
CREATE TABLE specs (
    environment TEXT NOT NULL,
    id TEXT NOT NULL,
    record TEXT NOT NULL,
    ports TEXT,
    first_used BIGINT NOT NULL,
    machines BIGINT NOT NULL DEFAULT 0,
    pending BIGINT NOT NULL DEFAULT 0,
    waiting TEXT,
    PRIMARY KEY (environment, id)
);
CREATE INDEX specs_in_demand ON specs (environment, first_used) WHERE pending > 0;
CREATE INDEX specs_with_ports ON specs (environment, ports) WHERE ports IS NOT NULL;

CREATE TABLE machines (
    id INTEGER PRIMARY KEY,
    environment TEXT NOT NULL,
    name TEXT,
    spec TEXT NOT NULL,
    phase TEXT NOT NULL,
    launch TEXT,
    instance TEXT,
    cloud_init_id TEXT,
    message TEXT,
    -- While the provisioner has calls to make: the revision of the last order that changed it.
    attention BIGINT,
    pool TEXT,
    awaits_agent BOOLEAN NOT NULL,
    -- In seconds since 1970.
    expiry BIGINT,
    record TEXT NOT NULL
);
CREATE INDEX machines_by_pool ON machines (pool, id) WHERE pool IS NOT NULL;
CREATE INDEX machines_by_expiry ON machines (environment, expiry) WHERE expiry IS NOT NULL;
CREATE INDEX machines_by_environment ON machines (environment, id);
CREATE UNIQUE INDEX machines_by_name ON machines (name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX machines_by_instance ON machines (environment, instance) WHERE instance IS NOT NULL;
CREATE INDEX machines_by_cloud_init_id ON machines (environment, cloud_init_id) WHERE cloud_init_id IS NOT NULL;
CREATE INDEX machines_pending ON machines (environment, spec, id) WHERE phase = 'pending';
CREATE INDEX machines_by_launch ON machines (launch) WHERE launch IS NOT NULL;
CREATE INDEX machines_by_message ON machines (environment, message) WHERE message IS NOT NULL;
CREATE INDEX machines_needing_attention ON machines (environment, attention, id) WHERE attention IS NOT NULL;

CREATE TABLE launches (
    nonce TEXT PRIMARY KEY,
    environment TEXT NOT NULL,
    open BOOLEAN NOT NULL,
    opened BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX launches_closed ON launches (environment, opened) WHERE NOT open;
CREATE INDEX launches_open ON launches (environment) WHERE open;

CREATE TABLE strays (
    environment TEXT NOT NULL,
    id TEXT NOT NULL,
    fate TEXT NOT NULL,
    message TEXT,
    attention BIGINT,
    nonce TEXT NOT NULL,
    since BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (environment, id)
);
CREATE INDEX strays_settled ON strays (environment, since) WHERE fate IN ('kept', 'replaced');
CREATE INDEX strays_orphaned ON strays (environment, id) WHERE fate = 'orphan';
CREATE INDEX strays_by_message ON strays (environment, message) WHERE message IS NOT NULL;
CREATE INDEX strays_needing_attention ON strays (environment, attention, id) WHERE attention IS NOT NULL;

CREATE TABLE volumes (
    name TEXT PRIMARY KEY,
    environment TEXT NOT NULL,
    id TEXT,
    launch TEXT,
    -- Why it is not settled.
    message TEXT,
    attention BIGINT,
    record TEXT NOT NULL
);
CREATE INDEX volumes_by_environment ON volumes (environment, name);
CREATE UNIQUE INDEX volumes_by_id ON volumes (environment, id) WHERE id IS NOT NULL;
CREATE INDEX volumes_by_launch ON volumes (launch) WHERE launch IS NOT NULL;
CREATE INDEX volumes_by_message ON volumes (environment, message) WHERE message IS NOT NULL;
CREATE INDEX volumes_needing_attention ON volumes (environment, attention, name) WHERE attention IS NOT NULL;

CREATE TABLE pools (
    name TEXT PRIMARY KEY,
    environment TEXT NOT NULL,
    record TEXT NOT NULL
);

-- Apart from the record, which holds user data, since these are read and written far more often.
CREATE TABLE pool_flags (
    name TEXT PRIMARY KEY,
    environment TEXT NOT NULL,
    ports TEXT NOT NULL,
    -- It or a member has changed since the provisioner last looked.
    changed BOOLEAN NOT NULL,
    unsteady BOOLEAN NOT NULL
);
CREATE INDEX pools_restless ON pool_flags (environment) WHERE changed OR unsteady;

CREATE TABLE machine_counts (
    environment TEXT NOT NULL,
    -- Empty in the rows that count the whole environment.
    pool TEXT NOT NULL,
    zone TEXT NOT NULL,
    phase TEXT NOT NULL,
    has_chore BOOLEAN NOT NULL,
    awaits_agent BOOLEAN NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (environment, pool, zone, phase, has_chore, awaits_agent)
);

CREATE TABLE stray_counts (
    environment TEXT NOT NULL,
    fate TEXT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (environment, fate)
);

CREATE TABLE volume_counts (
    environment TEXT NOT NULL,
    role TEXT NOT NULL,
    headway TEXT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (environment, role, headway)
);

CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    environment TEXT NOT NULL,
    -- The lowest and highest of its machines.
    first_machine BIGINT,
    last_machine BIGINT,
    record TEXT NOT NULL
);

-- The servers that share a PostgreSQL database. Times are by the database's clock, in milliseconds.
CREATE TABLE servers (
    badge TEXT PRIMARY KEY,
    expires BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE leases (
    environment TEXT PRIMARY KEY,
    -- Null once it has been given back.
    server TEXT,
    -- How long a call of its holder's may take.
    call_limit BIGINT NOT NULL,
    -- When every call of its earlier holders must have ended.
    calm BIGINT NOT NULL
);

CREATE TABLE provider_state (
    environment TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (environment, key)
);
