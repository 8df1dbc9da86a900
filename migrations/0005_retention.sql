-- Starting segments and letting old ones go, without ever making a publisher wait for a table lock.

-- Attaches an empty segment for the topic to switch to. Attaching, unlike CREATE ... PARTITION OF, blocks no writer.
CREATE FUNCTION postern.prepare_segment(topic int) RETURNS void LANGUAGE plpgsql SET lock_timeout = '3s' AS $$
DECLARE
    segment int;
BEGIN
    INSERT INTO postern.segments (topic_id) VALUES (topic) ON CONFLICT DO NOTHING RETURNING id INTO segment;
    IF FOUND THEN
        EXECUTE format('CREATE TABLE postern.log_%s (LIKE postern.log INCLUDING COMPRESSION) WITH (toast_tuple_target = 8160)', segment);
        EXECUTE format('ALTER TABLE postern.log ATTACH PARTITION postern.log_%s FOR VALUES IN (%1$s)', segment);
    END IF;
END $$;

-- Switches to the prepared segment, which records the head so that an emptied log keeps it.
CREATE FUNCTION postern.switch_segment(topic int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM postern.begin_write();
    PERFORM postern.lock(postern.topic_lock(), topic);
    UPDATE postern.segments s SET first_position = h.last_position + 1, started_at = greatest(clock_timestamp(), h.accepted_at)
    FROM postern.head(topic) h WHERE s.topic_id = topic AND s.first_position IS NULL;
END $$;

-- Records a topic at its first use. It can be opened or closed only while nothing depends on what it was.
CREATE FUNCTION postern.use_topic(topic_name text, as_open boolean) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    topic int;
BEGIN
    PERFORM postern.begin_write();
    INSERT INTO postern.topics (name, is_open) VALUES (topic_name, as_open) ON CONFLICT DO NOTHING RETURNING id INTO topic;
    IF FOUND THEN
        PERFORM postern.prepare_segment(topic);
        UPDATE postern.segments s SET first_position = 1, started_at = now() WHERE s.topic_id = topic;
    END IF;
    UPDATE postern.topics t SET is_open = as_open WHERE t.name = topic_name AND t.is_open <> as_open RETURNING t.id INTO topic;
    IF FOUND AND (EXISTS (SELECT FROM postern.runs_after(topic, NULL, 0, 1))
        OR EXISTS (SELECT FROM postern.scheduled s WHERE s.topic_id = topic)
        OR EXISTS (SELECT FROM postern.subscriptions s WHERE s.topic_id = topic AND s.settings IS NOT NULL))
    THEN
        RAISE 'topics.%: it has messages or subscriptions from when it was %; use another name', topic_name,
            CASE WHEN as_open THEN 'not open' ELSE 'open' END USING ERRCODE = 'PN001';
    END IF;
    RETURN (SELECT t.id FROM postern.topics t WHERE t.name = topic_name);
END $$;

CREATE FUNCTION postern.drop_segment(segment int) RETURNS void LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS postern.log_%s', segment);
    DELETE FROM postern.segments s WHERE s.id = segment;
END $$;

-- Forgets addresses that have been without a subscriber for a day and have no dead letters left.
CREATE FUNCTION postern.purge_subscriptions() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    subscription int;
BEGIN
    FOR subscription IN SELECT s.id FROM postern.subscriptions s
        WHERE s.settings IS NULL AND s.changed_at < now() - interval '1 day'
          AND NOT EXISTS (SELECT FROM postern.dead_letters d WHERE d.subscription_id = s.id) LIMIT 100
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(postern.journal_lock(), subscription);
        DELETE FROM postern.subscriptions s WHERE s.id = subscription AND s.settings IS NULL AND s.changed_at < now() - interval '1 day';
        IF FOUND THEN
            DELETE FROM postern.journal j WHERE j.subscription_id = subscription;
        END IF;
    END LOOP;
END $$;
