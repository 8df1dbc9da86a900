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

-- Writes one run of `size` messages after `head` and returns the new head. The caller holds the topic's lock.
CREATE FUNCTION postern.append_run(
    topic int, segment int, head bigint, accepted_at timestamptz, type text, size int, envelopes bytea, bodies bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    earlier bigint := postern.type_count(segment, type);
BEGIN
    IF earlier = 0 THEN
        PERFORM postern.claim_home(type, topic);
    END IF;
    INSERT INTO postern.log VALUES (segment, length(envelopes) + length(bodies), head + 1, head + size, earlier + size,
        accepted_at, type, convert_from(envelopes, 'UTF8'), bodies);
    RETURN head + size;
END $$;

-- Appends a group of runs, cut out of `envelopes` and `bodies` by their lengths. If any key is taken it
-- stores nothing and returns those keys, so that the caller can leave their messages out.
CREATE FUNCTION postern.append(
    topic int, run_types text[], run_sizes int[], run_deliver_at timestamptz[],
    envelope_lengths int[], body_lengths int[], envelopes bytea, bodies bytea,
    keys bytea[], key_fingerprints bytea[], key_ids text[], key_seconds bigint,
    OUT server timestamptz, OUT previous_head bigint, OUT accepted_at timestamptz,
    OUT taken_keys bytea[], OUT taken_fingerprints bytea[], OUT taken_ids text[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    head record;
    envelopes_from int := 1;
    bodies_from int := 1;
BEGIN
    PERFORM postern.begin_write();
    -- Two statements: one that both locked and read would see the head from before it waited.
    PERFORM postern.lock(postern.topic_lock(), topic);
    SELECT h.* INTO head FROM postern.head(topic) h;
    server := pg_postmaster_start_time();
    previous_head := head.last_position;
    accepted_at := greatest(clock_timestamp(), head.accepted_at);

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

    FOR i IN 1..cardinality(run_types) LOOP
        IF run_deliver_at[i] IS NULL THEN
            head.last_position := postern.append_run(topic, head.segment, head.last_position, accepted_at, run_types[i], run_sizes[i],
                substr(envelopes, envelopes_from, envelope_lengths[i]), substr(bodies, bodies_from, body_lengths[i]));
        ELSE
            INSERT INTO postern.scheduled VALUES (topic, run_sizes[i], run_deliver_at[i], DEFAULT, run_types[i],
                substr(envelopes, envelopes_from, envelope_lengths[i]), substr(bodies, bodies_from, body_lengths[i]));
        END IF;
        envelopes_from := envelopes_from + envelope_lengths[i];
        bodies_from := bodies_from + body_lengths[i];
    END LOOP;
END $$;

-- Moves due messages into the log, a bounded amount at a time. One transaction does both, so each enters once.
CREATE FUNCTION postern.append_due(topic int, max_bytes bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    head record;
    due postern.scheduled;
BEGIN
    PERFORM postern.begin_write();
    PERFORM postern.lock(postern.topic_lock(), topic);
    SELECT h.* INTO head FROM postern.head(topic) h;
    head.accepted_at := greatest(clock_timestamp(), head.accepted_at);
    FOR due IN SELECT s.* FROM postern.scheduled s
        WHERE s.topic_id = topic AND s.deliver_at <= now() ORDER BY s.deliver_at, s.id LIMIT 1000
    LOOP
        DELETE FROM postern.scheduled s WHERE (s.topic_id, s.deliver_at, s.id) = (topic, due.deliver_at, due.id);
        head.last_position := postern.append_run(topic, head.segment, head.last_position, head.accepted_at,
            due.type, due.size, due.envelopes, due.bodies);
        max_bytes := max_bytes - length(due.bodies);
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END $$;
