-- Subscriptions, their journals and their dead letters.

-- A row is an address. It outlives an unsubscribe for as long as it has dead letters.
CREATE TABLE postern.subscriptions (
    id         int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    system     text NOT NULL,
    -- Empty for everything on an open topic.
    type       text NOT NULL,
    name       text NOT NULL,
    topic_id   int NOT NULL REFERENCES postern.topics,
    -- A copy of what the journal says, for listing. Null while nobody is subscribed.
    settings   json,
    pushed     boolean GENERATED ALWAYS AS (settings ->> 'push' IS NOT NULL) STORED,
    changed_at timestamptz NOT NULL DEFAULT now(),
    mail_after timestamptz NOT NULL DEFAULT now(),
    UNIQUE (system, type, name, topic_id)
);

-- A subscription's first row is always a snapshot: older rows go in the transaction that writes one.
CREATE TABLE postern.journal (
    subscription_id int NOT NULL,
    number          bigint NOT NULL,
    entry_id        bigint NOT NULL,
    body            bytea NOT NULL,
    PRIMARY KEY (subscription_id, number)
);
-- An entry is compact already, and compressing it would take longer than writing it.
ALTER TABLE postern.journal ALTER body SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- One copy of a message, however many subscriptions gave up on it.
CREATE TABLE postern.dead_messages (
    topic_id     int NOT NULL,
    position     bigint NOT NULL,
    accepted_at  timestamptz NOT NULL,
    kept_at      timestamptz NOT NULL DEFAULT now(),
    type         text NOT NULL,
    id           text NOT NULL,
    publisher    text NOT NULL,
    ordering_key text NOT NULL,
    attributes   text NOT NULL,
    body         text NOT NULL,
    PRIMARY KEY (topic_id, position)
);

CREATE TABLE postern.dead_letters (
    subscription_id int NOT NULL,
    topic_id        int NOT NULL,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    position        bigint NOT NULL,
    dead_at         timestamptz NOT NULL,
    -- The lock whose token may still settle this dead letter, and the epoch that token is from.
    lock_id         bigint,
    epoch           int NOT NULL,
    delivery_count  int NOT NULL,
    -- Its place among the subscription's redriven messages, and whether it is waiting there now.
    redrive_number  bigint,
    redriven        boolean NOT NULL DEFAULT false,
    reason          text NOT NULL,
    detail          text,
    PRIMARY KEY (subscription_id, id),
    FOREIGN KEY (topic_id, position) REFERENCES postern.dead_messages
);
CREATE INDEX ON postern.dead_letters (topic_id, position, subscription_id);
CREATE INDEX ON postern.dead_letters (subscription_id, redrive_number) WHERE redrive_number IS NOT NULL;
CREATE INDEX ON postern.dead_letters (dead_at);

-- Dead letters that no email has reported yet.
CREATE TABLE postern.unmailed (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    reason          text NOT NULL,
    count           bigint NOT NULL,
    dead_at         timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (subscription_id, id)
);

-- Records a type's home topic. It may move only while nothing depends on the old one.
CREATE FUNCTION postern.claim_home(of_type text, topic int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    home int;
BEGIN
    IF (SELECT t.is_open FROM postern.topics t WHERE t.id = topic) THEN
        RETURN;
    END IF;
    INSERT INTO postern.message_types VALUES (of_type, topic) ON CONFLICT DO NOTHING;
    SELECT m.topic_id INTO home FROM postern.message_types m WHERE m.name = of_type;
    IF home = topic THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM postern.runs_after(home, of_type, 0, 1))
       OR EXISTS (SELECT FROM postern.scheduled s WHERE s.topic_id = home AND s.type = of_type)
       OR EXISTS (SELECT FROM postern.subscriptions s WHERE s.topic_id = home AND s.type = of_type
                  AND (s.settings IS NOT NULL OR EXISTS (SELECT FROM postern.dead_letters d WHERE d.subscription_id = s.id)))
    THEN
        RAISE '% has messages or subscriptions in the topic "%"; keep it there in the settings until they are gone',
            of_type, (SELECT t.name FROM postern.topics t WHERE t.id = home) USING ERRCODE = 'PN001';
    END IF;
    UPDATE postern.message_types m SET topic_id = topic WHERE m.name = of_type;
END $$;

-- A journal's entries from a number on. With `locking`, they are read after its lock has been taken.
CREATE FUNCTION postern.read_entries(subscription int, from_number bigint, locking boolean)
RETURNS SETOF postern.journal LANGUAGE plpgsql STRICT SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF locking THEN
        PERFORM postern.lock(postern.journal_lock(), subscription);
    END IF;
    RETURN QUERY SELECT j.* FROM postern.journal j WHERE j.subscription_id = subscription AND j.number >= from_number;
END $$;

-- Appends one entry to each of several journals, where the journal still ends at the entry last seen
-- (0 for an empty one) and its lock is free. Without a body it only confirms the end.
CREATE FUNCTION postern.append_entries(
    subscriptions int[], servers timestamptz[], last_ids bigint[], numbers bigint[], entry_ids bigint[], bodies bytea[]
) RETURNS boolean[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    fits boolean[];
BEGIN
    PERFORM postern.begin_write();
    FOR i IN 1..cardinality(subscriptions) LOOP
        fits[i] := servers[i] = pg_postmaster_start_time()
            AND (bodies[i] IS NULL OR pg_try_advisory_xact_lock(postern.journal_lock(), subscriptions[i]));
    END LOOP;
    -- Without a lower bound, the scan would check a whole index page to return its last entry.
    fits := ARRAY(
        SELECT fits[i] AND last_ids[i] = coalesce((
            SELECT j.entry_id FROM postern.journal j
            WHERE j.subscription_id = subscriptions[i] AND j.number >= numbers[i] - 1 ORDER BY j.number DESC LIMIT 1), 0)
        FROM generate_subscripts(subscriptions, 1) i);
    INSERT INTO postern.journal SELECT subscriptions[i], numbers[i], entry_ids[i], bodies[i]
    FROM generate_subscripts(subscriptions, 1) i WHERE fits[i] AND bodies[i] IS NOT NULL;
    RETURN fits;
END $$;

-- Copies messages out of the log for the dead letters about to be written, `max_bytes` at a time and
-- outside any lock. Returns whether it has finished.
CREATE FUNCTION postern.keep_messages(topic int, positions bigint[], max_bytes bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    missing bigint[] := ARRAY(
        SELECT DISTINCT p FROM unnest(positions) p
        WHERE NOT EXISTS (SELECT FROM postern.dead_messages m WHERE m.topic_id = topic AND m.position = p OFFSET 0)
        ORDER BY p);
    wanted bigint;
    run postern.log;
BEGIN
    FOREACH wanted IN ARRAY missing LOOP
        CONTINUE WHEN wanted <= run.last_position;
        IF max_bytes <= 0 THEN
            RETURN false;
        END IF;
        SELECT r.* INTO run FROM postern.runs_after(topic, NULL, wanted - 1, 1) r;
        INSERT INTO postern.dead_messages (topic_id, position, accepted_at, type, id, publisher, ordering_key, attributes, body)
        SELECT topic, m.position, run.accepted_at, run.type, m.id, m.publisher, m.ordering_key, m.attributes, m.body
        FROM postern.unpack(run.first_position, run.envelopes, run.bodies) m
        WHERE m.position IN (SELECT unnest(missing))
        ON CONFLICT DO NOTHING;
        -- A position that the log no longer has means a stale caller, whose append will conflict.
        IF run.first_position <= wanted THEN
            max_bytes := max_bytes - run.bytes;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- What an entry does outside the journal. Returns how many dead letters it redrove.
-- It changes them one by one: given a list and no statistics, the planner would scan all of the subscription's.
CREATE FUNCTION postern.apply_effects(subscription int, effects json) RETURNS bigint LANGUAGE plpgsql
SET lock_timeout = '3s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    owner postern.subscriptions;
    last_number bigint := effects ->> 'redriveAfter';
    redriven_count bigint := 0;
    wanted bigint;
    dead_letter record;
BEGIN
    SELECT s.* INTO owner FROM postern.subscriptions s WHERE s.id = subscription;
    IF NOT FOUND THEN
        RAISE 'the subscription was purged' USING ERRCODE = 'PN002';
    END IF;

    -- The share lock keeps retention from raising the floor until this start is visible to it.
    IF effects ->> 'restartAfter' IS NOT NULL AND (effects ->> 'restartAfter')::bigint
            < (SELECT t.floor FROM postern.topics t WHERE t.id = owner.topic_id FOR SHARE) THEN
        RAISE 'the floor has moved' USING ERRCODE = 'PN002';
    END IF;

    IF effects ->> 'settings' IS NOT NULL THEN
        IF owner.settings IS NULL THEN
            PERFORM postern.claim_home(owner.type, owner.topic_id);
            PERFORM postern.lock(postern.system_lock(), hashtext(owner.system) & 2147483647);
            IF (SELECT count(*) FROM postern.subscriptions s WHERE s.system = owner.system AND s.settings IS NOT NULL)
                    >= (effects ->> 'maxSubscriptions')::bigint THEN
                RAISE 'too many subscriptions' USING ERRCODE = 'PN003';
            END IF;
            PERFORM postern.announce_about(subscription, 'subscription.created', '{}');
        END IF;
        owner.settings := effects -> 'settings';
        UPDATE postern.subscriptions s SET settings = owner.settings, changed_at = now() WHERE s.id = subscription;
    END IF;

    INSERT INTO postern.dead_letters (subscription_id, topic_id, position, dead_at, lock_id, epoch, delivery_count, reason, detail)
    SELECT subscription, owner.topic_id, d.position, now(), d.lock, d.epoch, d.deliveries, d.reason, d.detail
    FROM json_to_recordset(effects -> 'deadLetters')
        AS d (source text, position bigint, lock bigint, epoch int, deliveries int, reason text, detail text)
    WHERE d.source = 'log';

    FOR dead_letter IN SELECT d.* FROM json_to_recordset(effects -> 'deadLetters')
        AS d (source text, position bigint, lock bigint, epoch int, deliveries int, reason text, detail text)
        WHERE d.source = 'redriven'
    LOOP
        UPDATE postern.dead_letters d
        SET redriven = false, dead_at = now(), lock_id = dead_letter.lock, epoch = dead_letter.epoch,
            delivery_count = dead_letter.deliveries, reason = dead_letter.reason, detail = dead_letter.detail
        WHERE d.subscription_id = subscription AND d.redrive_number = dead_letter.position;
    END LOOP;

    IF json_array_length(effects -> 'deadLetters') > 0 THEN
        PERFORM postern.announce_about(subscription, 'deadletter.created', jsonb_build_object('reason', d ->> 'reason', 'count', count(*)))
        FROM json_array_elements(effects -> 'deadLetters') d GROUP BY d ->> 'reason';
    END IF;
    IF json_array_length(owner.settings -> 'deadLetterEmails') > 0 THEN
        INSERT INTO postern.unmailed (subscription_id, reason, count)
        SELECT subscription, d ->> 'reason', count(*) FROM json_array_elements(effects -> 'deadLetters') d GROUP BY 2;
    END IF;

    FOR wanted IN SELECT json_array_elements_text(effects -> 'settledRedriven') LOOP
        DELETE FROM postern.dead_letters d WHERE d.subscription_id = subscription AND d.redrive_number = wanted;
    END LOOP;
    FOR wanted IN SELECT json_array_elements_text(effects -> 'withdrawn') LOOP
        DELETE FROM postern.dead_letters d WHERE d.subscription_id = subscription AND d.id = wanted;
    END LOOP;
    FOR wanted IN SELECT json_array_elements_text(effects -> 'redrive') LOOP
        last_number := last_number + 1;
        UPDATE postern.dead_letters d SET redriven = true, lock_id = NULL, redrive_number = last_number
        WHERE d.subscription_id = subscription AND d.id = wanted AND NOT d.redriven;
        redriven_count := redriven_count + FOUND::int;
    END LOOP;

    IF (effects ->> 'removed')::boolean THEN
        UPDATE postern.subscriptions s SET settings = NULL, changed_at = now() WHERE s.id = subscription;
        DELETE FROM postern.push_endpoints e WHERE e.subscription_id = subscription;
        PERFORM postern.announce_about(
            subscription, CASE WHEN (effects ->> 'expired')::boolean THEN 'subscription.expired' ELSE 'subscription.removed' END, '{}');
        UPDATE postern.dead_letters d SET redriven = false
        WHERE d.subscription_id = subscription AND d.redrive_number IS NOT NULL AND d.redriven;
    END IF;
    RETURN redriven_count;
END $$;

-- Appends one entry, waiting for the journal's lock. A snapshot names the rows that it replaces,
-- so that deleting them never rescans rows deleted before. Returns null on a conflict.
CREATE FUNCTION postern.append_entry(
    subscription int, server timestamptz, last_id bigint, number bigint, entry_id bigint, body bytea, effects json, replaced int8range
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM postern.lock(postern.journal_lock(), subscription);
    IF NOT (postern.append_entries(
        ARRAY[subscription], ARRAY[server], ARRAY[last_id], ARRAY[number], ARRAY[entry_id], ARRAY[body]))[1]
    THEN
        RETURN NULL;
    END IF;
    IF replaced IS NOT NULL THEN
        DELETE FROM postern.journal j
        WHERE j.subscription_id = subscription AND j.number >= lower(replaced) AND j.number < upper(replaced);
    END IF;
    RETURN CASE WHEN effects IS NULL THEN 0 ELSE postern.apply_effects(subscription, effects) END;
END $$;
