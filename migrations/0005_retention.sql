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

CREATE FUNCTION postern.open_topic(topic_name text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    topic int;
BEGIN
    PERFORM postern.begin_write();
    INSERT INTO postern.topics (name) VALUES (topic_name) ON CONFLICT DO NOTHING RETURNING id INTO topic;
    IF FOUND THEN
        PERFORM postern.prepare_segment(topic);
        UPDATE postern.segments s SET first_position = 1, started_at = now() WHERE s.topic_id = topic;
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
