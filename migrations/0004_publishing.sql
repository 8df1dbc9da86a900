-- The ways into the log: at once, at a scheduled time, and at most once per key.

CREATE TABLE postern.publish_keys (
    key         bytea PRIMARY KEY,
    fingerprint bytea NOT NULL,
    -- The ids first answered, a line each.
    ids         text NOT NULL,
    expires_at  timestamptz NOT NULL
);
CREATE INDEX ON postern.publish_keys (expires_at);

-- Runs that are not due yet, packed as in the log.
CREATE TABLE postern.scheduled (
    topic_id   int NOT NULL,
    size       int NOT NULL,
    deliver_at timestamptz NOT NULL,
    id         bigint GENERATED ALWAYS AS IDENTITY,
    type       text NOT NULL,
    envelopes  bytea NOT NULL,
    bodies     bytea NOT NULL,
    PRIMARY KEY (topic_id, deliver_at, id)
);
ALTER TABLE postern.scheduled ALTER envelopes SET STORAGE EXTERNAL, ALTER bodies SET STORAGE EXTERNAL;

-- A type's first row in a segment is the moment to check its home. Returns its running count so far.
CREATE FUNCTION postern.start_type(type text, topic int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM postern.claim_home(type, topic);
    RETURN 0;
END $$;

-- The size of part `i`, and the part itself, given where each part ends.
CREATE FUNCTION postern.part_size(ends int[], i int) RETURNS int IMMUTABLE RETURN ends[i] - coalesce(ends[i - 1], 0);
CREATE FUNCTION postern.part(whole bytea, ends int[], i int) RETURNS bytea IMMUTABLE
RETURN substr(whole, coalesce(ends[i - 1], 0) + 1, postern.part_size(ends, i));

-- Appends a group of runs, the scheduled ones last. Each array of ends is a running total: of messages,
-- of the messages of the run's type, and of bytes. That lets one statement write every row.
-- If any key is taken it stores nothing and returns those keys, so that the caller can leave their messages out.
CREATE FUNCTION postern.append(
    topic int, types text[], deliver_at timestamptz[], message_ends int[], type_ends int[],
    envelope_ends int[], body_ends int[], envelopes bytea, bodies bytea,
    keys bytea[], key_fingerprints bytea[], key_ids text[], key_seconds bigint,
    OUT server timestamptz, OUT previous_head bigint, OUT accepted_at timestamptz,
    OUT taken_keys bytea[], OUT taken_fingerprints bytea[], OUT taken_ids text[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    head record;
    segment int;
    recent bigint;
BEGIN
    -- Two statements: one that both locked and read would see the head from before it waited.
    PERFORM postern.begin_write(), postern.lock(postern.topic_lock(), topic);
    head := postern.head(topic);
    segment := head.segment;
    server := pg_postmaster_start_time();
    previous_head := head.last_position;
    accepted_at := greatest(clock_timestamp(), head.accepted_at);
    -- A busy type's last row is among the last few commits, where it is cheap to find.
    recent := previous_head - 8 * message_ends[cardinality(types)];

    IF cardinality(keys) > 0 THEN
        SELECT array_agg(k.key), array_agg(k.fingerprint), array_agg(k.ids) INTO taken_keys, taken_fingerprints, taken_ids
        FROM (SELECT k.* FROM postern.publish_keys k WHERE k.key = ANY (keys) OFFSET 0) k WHERE k.expires_at > accepted_at;
        IF taken_keys IS NOT NULL THEN
            -- A write makes this answer wait for synchronous standbys, which a crash may have left without the first.
            UPDATE postern.publish_keys k SET ids = k.ids WHERE k.key = taken_keys[1];
            RETURN;
        END IF;
        INSERT INTO postern.publish_keys
        SELECT k.*, accepted_at + make_interval(secs => key_seconds) FROM unnest(keys, key_fingerprints, key_ids) k
        ON CONFLICT (key) DO UPDATE SET fingerprint = excluded.fingerprint, ids = excluded.ids, expires_at = excluded.expires_at;
    END IF;

    INSERT INTO postern.log
    SELECT segment, postern.part_size(envelope_ends, i) + postern.part_size(body_ends, i),
        previous_head + coalesce(message_ends[i - 1], 0) + 1, previous_head + message_ends[i],
        type_ends[i] + coalesce(
            (SELECT * FROM postern.type_count(segment, types[i], recent)),
            (SELECT * FROM postern.type_count(segment, types[i], 0)),
            postern.start_type(types[i], topic)),
        accepted_at, types[i], convert_from(postern.part(envelopes, envelope_ends, i), 'UTF8'), postern.part(bodies, body_ends, i)
    FROM generate_subscripts(types, 1) i WHERE deliver_at[i] IS NULL;

    IF deliver_at[cardinality(types)] IS NOT NULL THEN
        INSERT INTO postern.scheduled (topic_id, size, deliver_at, type, envelopes, bodies)
        SELECT topic, postern.part_size(message_ends, i), append.deliver_at[i], types[i],
            postern.part(append.envelopes, envelope_ends, i), postern.part(append.bodies, body_ends, i)
        FROM generate_subscripts(types, 1) i WHERE append.deliver_at[i] IS NOT NULL;
    END IF;
END $$;

-- Moves due messages into the log, a bounded amount at a time. One transaction does both, so each enters once.
CREATE FUNCTION postern.append_due(topic int, max_bytes bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    runs record;
BEGIN
    PERFORM postern.begin_write(), postern.lock(postern.topic_lock(), topic);
    WITH candidates AS (
        SELECT row_id, sum(bytes) OVER (ORDER BY deliver_at, id) - bytes AS bytes_before
        FROM (SELECT ctid AS row_id, deliver_at, id, length(envelopes) + length(bodies) AS bytes FROM postern.scheduled
              WHERE topic_id = topic AND deliver_at <= now() ORDER BY deliver_at, id LIMIT 1000) s
    ), due AS (
        DELETE FROM postern.scheduled WHERE ctid = ANY (ARRAY(SELECT row_id FROM candidates WHERE bytes_before < max_bytes)) RETURNING *
    )
    SELECT array_agg(type) AS types, array_agg(message_end) AS message_ends, array_agg(type_end) AS type_ends,
        array_agg(envelope_end) AS envelope_ends, array_agg(body_end) AS body_ends,
        string_agg(envelopes, '') AS envelopes, string_agg(bodies, '') AS bodies
    INTO runs FROM (
        SELECT *, (sum(size) OVER turn)::int AS message_end, (sum(size) OVER (PARTITION BY type ORDER BY deliver_at, id))::int AS type_end,
            (sum(length(envelopes)) OVER turn)::int AS envelope_end, (sum(length(bodies)) OVER turn)::int AS body_end
        FROM due WINDOW turn AS (ORDER BY deliver_at, id) ORDER BY deliver_at, id) r;
    PERFORM postern.append(topic, runs.types, '{}', runs.message_ends, runs.type_ends, runs.envelope_ends, runs.body_ends,
        runs.envelopes, runs.bodies, '{}', '{}', '{}', 0);
END $$;
