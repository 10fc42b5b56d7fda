CREATE TABLE chidori.schema_version (version integer NOT NULL);

-- The rows of the store's tables, in the format that the LMDB store has. Each value begins with its checksum. A large
-- value is a tree of chunks, with a row for each.
CREATE TABLE chidori.rows (
    table_name text COLLATE "C" NOT NULL,
    key bytea NOT NULL,
    value bytea,  -- NULL is a tombstone. It stays until every replica has seen it.
    revision bigint NOT NULL,  -- Each change of a row has the next revision, and replicas read them in that order.
    PRIMARY KEY (table_name, key)
);
ALTER TABLE chidori.rows ALTER value SET STORAGE EXTERNAL;  -- Chunks are compressed already.
-- The planner's statistics would keep samples of rows that have been erased.
ALTER TABLE chidori.rows ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;
CREATE UNIQUE INDEX rows_by_revision ON chidori.rows (revision);
CREATE INDEX tombstones ON chidori.rows (revision) WHERE value IS NULL;

-- The right to write. This table has one row, and every commit locks it: the store has ONE WRITER at a time. The
-- revisions assume that, and so do the rows that runs share: the last run number, the bitmaps for filters, the totals
-- of spending, and chunks. Several active daemons would need a lease, a line of revisions and those rows for each.
CREATE TABLE chidori.lease (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    epoch bigint NOT NULL DEFAULT 0,
    holder text NOT NULL DEFAULT '',
    expires_at timestamptz,  -- NULL means that the holder has released it.
    revision bigint NOT NULL DEFAULT 0,  -- The newest revision.
    last_commit bigint NOT NULL DEFAULT 0,  -- The random id of the commit that made it.
    compacted bigint NOT NULL DEFAULT 0,  -- Tombstones up to this revision may be gone.
    purge_id bigint NOT NULL DEFAULT 0,  -- When this changes, each daemon removes deleted data from its own files.
    is_loading boolean NOT NULL DEFAULT false  -- A store is being copied in, and no daemon may take the lease.
);
INSERT INTO chidori.lease DEFAULT VALUES;

-- A database that is restored, or fails over to a server that lagged, uses its epochs and revisions a second time.
-- The random ids let a replica find out that it has a part of the history which the database has lost.
CREATE TABLE chidori.epochs (
    epoch bigint PRIMARY KEY,
    id bigint NOT NULL UNIQUE,
    holder text NOT NULL,
    began_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    last_revision bigint  -- It is set when the next epoch begins.
);

-- The server on which the latest holder of the lease last found all its commits. A recovery or a promotion brings this
-- row along to a server with another identity, which may lack later commits.
CREATE TABLE chidori.server (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    identity text NOT NULL,
    holder text NOT NULL,
    is_synchronous boolean NOT NULL  -- Its commits waited for a replica.
);

-- The daemons, both active and standby. Nothing here decides who may write.
CREATE TABLE chidori.members (
    id text PRIMARY KEY,
    member jsonb NOT NULL,
    revision bigint NOT NULL,  -- Its replica needs no tombstone up to this revision.
    seen_at timestamptz NOT NULL,
    folder jsonb NOT NULL  -- What its own folder holds.
);

-- The local store that `chidorictl migrate` has copied here, if any. This table has at most one row.
CREATE TABLE chidori.migration (
    store_id text NOT NULL,
    source_digest text NOT NULL,  -- By this, a daemon can tell whether that store has changed since.
    revision bigint  -- It is set when the copy is whole.
);

-- Stores the rows, and returns true, if the caller still has the lease and has seen every revision. It is safe to call
-- this again with the same arguments. It is one statement for the caller, so a frozen daemon holds no lock.
CREATE FUNCTION chidori.commit_rows(
    given_epoch bigint, given_holder text, commit_id bigint, after_revision bigint,
    table_names text[], row_keys bytea[], row_values bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- A daemon refuses this setting when it starts, but someone may have changed it since.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    UPDATE chidori.lease SET revision = revision + cardinality(row_keys), last_commit = commit_id
    WHERE epoch = given_epoch AND holder = given_holder AND revision = after_revision;
    IF NOT FOUND THEN
        -- An earlier try may have landed. Reading would not do: only a write waits for the disk and for replication.
        UPDATE chidori.lease SET last_commit = commit_id
        WHERE epoch = given_epoch AND holder = given_holder AND last_commit = commit_id;
        RETURN FOUND;
    END IF;

    INSERT INTO chidori.rows
    SELECT table_name, key, value, after_revision + place
    FROM unnest(table_names, row_keys, row_values) WITH ORDINALITY AS given (table_name, key, value, place)
    ON CONFLICT (table_name, key) DO UPDATE SET value = excluded.value, revision = excluded.revision;
    RETURN true;
END
$$;
