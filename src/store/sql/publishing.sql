-- What some runs need besides the log: keys, schedules, and the check of both before a commit.
-- Each array of topics says whose the items in the arrays after it are.

-- A fence is a key that ends in a number. This is the highest of its kind.
CREATE FUNCTION postern.last_fence(fence bytea) RETURNS bytea IMMUTABLE RETURN substr(fence, 1, 12) || '\xffffffffffffffff'::bytea;

CREATE FUNCTION postern.key_expiry(is_fence boolean, seconds bigint) RETURNS timestamptz STABLE
RETURN CASE WHEN is_fence THEN 'infinity' ELSE now() + make_interval(secs => seconds) END;

-- Adds all of the keys, or none if one is there. Most are new, and trying costs a third of looking first.
CREATE FUNCTION postern.add_keys(keys bytea[], fingerprints bytea[], ids text[], expiry timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postern.publish_keys SELECT unnest(keys), unnest(fingerprints), unnest(ids), expiry;
    RETURN true;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END $$;

-- Finds the topics whose runs must not land, and why, so that their gateway can leave some out: keys that are
-- taken, and due rows that another gateway has moved.
CREATE FUNCTION postern.check_runs(
    incarnation bigint, topics int[], key_topics int[], keys bytea[], fingerprints bytea[], ids text[], are_fences boolean[], seconds bigint,
    due_topics int[], due_ids bigint[], due_rows text[],
    OUT refused int[], OUT are_added boolean, OUT taken_keys bytea[], OUT taken_fingerprints bytea[], OUT taken_ids text[], OUT moved int[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    checked_at timestamptz;
BEGIN
    PERFORM postern.lock(postern.topic_lock(), postern.still(topic, incarnation)) FROM unnest(topics) topic;
    checked_at := clock_timestamp();
    are_added := cardinality(keys) = 0;
    IF NOT are_added AND NOT true = ANY (are_fences) THEN
        are_added := postern.add_keys(keys, fingerprints, ids, postern.key_expiry(false, seconds));
    END IF;
    IF NOT are_added THEN
        SELECT array_agg(DISTINCT wanted.topic), array_agg(wanted.key), array_agg(k.fingerprint), array_agg(k.ids)
        INTO refused, taken_keys, taken_fingerprints, taken_ids FROM unnest(key_topics, keys, are_fences) wanted (topic, key, is_fence),
            LATERAL (SELECT k.* FROM postern.publish_keys k
                WHERE k.key >= wanted.key AND k.key <= CASE WHEN wanted.is_fence THEN postern.last_fence(wanted.key) ELSE wanted.key END
                ORDER BY k.key LIMIT 1) k WHERE k.expires_at > checked_at;
        IF taken_keys IS NOT NULL THEN
            -- A write makes this answer wait for synchronous standbys, which a crash may have left without the first.
            UPDATE postern.publish_keys k SET ids = k.ids WHERE k.key = taken_keys[1];
        END IF;
    END IF;
    IF cardinality(due_topics) > 0 THEN
        SELECT array_agg(due_topics[i]) INTO moved FROM generate_subscripts(due_topics, 1) i
        WHERE NOT EXISTS (SELECT FROM postern.scheduled s WHERE s.ctid = due_rows[i]::tid AND s.id = due_ids[i] OFFSET 0);
        refused := refused || moved;
    END IF;
END $$;

-- Leaves the keys of exactly the topics that have `landed`, whether or not the check has added them.
CREATE FUNCTION postern.remember_keys(
    landed int[], are_added boolean, topics int[], keys bytea[], fingerprints bytea[], ids text[], are_fences boolean[], seconds bigint
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT are_added THEN
        INSERT INTO postern.publish_keys SELECT k.key, k.fingerprint, k.ids, postern.key_expiry(k.is_fence, seconds)
        FROM unnest(topics, keys, fingerprints, ids, are_fences) k (topic, key, fingerprint, ids, is_fence) WHERE k.topic = ANY (landed)
        ON CONFLICT (key) DO UPDATE SET fingerprint = excluded.fingerprint, ids = excluded.ids, expires_at = excluded.expires_at;
    ELSIF (landed @> topics) IS NOT TRUE THEN
        DELETE FROM postern.publish_keys k
        WHERE k.key = ANY (ARRAY(SELECT key FROM unnest(topics, keys) added (topic, key) WHERE (topic = ANY (landed)) IS NOT TRUE));
    END IF;
END $$;

CREATE FUNCTION postern.schedule(
    landed int[], topics int[], sizes int[], times timestamptz[], types text[], keyed_by text[], envelopes bytea[], bodies bytea[]
) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO postern.scheduled (topic_id, size, deliver_at, type, keyed_by, envelopes, bodies)
    SELECT s.* FROM unnest(topics, sizes, times, types, keyed_by, envelopes, bodies) s (topic) WHERE s.topic = ANY (landed);
END $$;

-- The same commit puts them in the log, so each enters once.
CREATE FUNCTION postern.unschedule(landed int[], topics int[], due_rows text[]) RETURNS void LANGUAGE plpgsql STRICT
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM postern.scheduled s
    WHERE s.ctid = ANY (ARRAY(SELECT due.place::tid FROM unnest(topics, due_rows) due (topic, place) WHERE due.topic = ANY (landed)));
END $$;

-- Takes out of `runs` the messages whose envelope begins with `beginning`, forgets their keys, and returns how many. The topic's
-- lock makes a gateway that is moving one of these rows find it changed.
CREATE FUNCTION postern.cancel_scheduled(topic int, beginning text, runs bigint[], keys bytea[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    run record;
    cancelled bigint := 0;
BEGIN
    -- An erasure writes back rows that it has read earlier, which would undo this.
    PERFORM postern.be_durable(), postern.lock(postern.erasure_lock(), 1);
    IF EXISTS (SELECT FROM (SELECT * FROM postern.erasures WHERE done_at IS NULL FOR SHARE OFFSET 0) e WHERE e.pile = postern.scheduled_pile()) THEN
        RAISE 'an erasure is among the scheduled messages' USING ERRCODE = 'lock_not_available';
    END IF;
    PERFORM postern.lock(postern.topic_lock(), topic);
    FOR run IN SELECT s.id, s.size, kept.* FROM postern.scheduled s, LATERAL (
        SELECT count(*) AS count, string_agg(m.envelope || E'\n', '' ORDER BY m.n) AS envelopes, string_agg(m.body || E'\x1e', '' ORDER BY m.n) AS bodies
        FROM ROWS FROM (string_to_table(convert_from(s.envelopes, 'UTF8'), E'\n'), string_to_table(convert_from(s.bodies, 'UTF8'), E'\x1e'))
            WITH ORDINALITY m (envelope, body, n) WHERE m.n <= s.size AND NOT starts_with(m.envelope, beginning)) kept
        WHERE s.id = ANY (runs)
    LOOP
        cancelled := cancelled + run.size - run.count;
        DELETE FROM postern.publish_keys k USING unnest(runs, keys) own (run_id, key)
        WHERE own.run_id = run.id AND k.key = own.key AND run.count < run.size;
        DELETE FROM postern.scheduled s WHERE s.id = run.id AND run.count = 0;
        UPDATE postern.scheduled s SET size = run.count, envelopes = convert_to(run.envelopes, 'UTF8'), bodies = convert_to(run.bodies, 'UTF8') WHERE s.id = run.id;
    END LOOP;
    RETURN cancelled;
END $$;
