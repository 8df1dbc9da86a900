-- The events that Postern publishes about itself.

-- An event that nobody subscribes to costs nothing.
CREATE FUNCTION postern.announce(of_type text, event_id text, data json) RETURNS void LANGUAGE sql AS $$
    INSERT INTO postern.outbox (type, event_id, data)
    SELECT of_type, coalesce(event_id, gen_random_uuid()::text), data
    WHERE postern.be_restored('postern.outbox') AND EXISTS (SELECT FROM postern.subscriptions s WHERE postern.covers(s.type, of_type) AND s.settings IS NOT NULL)
$$;

-- Subscriptions to system events cause none themselves, so that they cannot loop.
CREATE FUNCTION postern.announce_about(subscription int, what text, details jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT postern.announce('postern.' || what || '.v1', NULL, (details || jsonb_strip_nulls(jsonb_build_object(
        'system', s.system, 'topic', t.name, 'messageType', nullif(s.type, ''), 'subscription', s.name)))::json)
    FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id
    WHERE s.id = subscription AND s.type NOT LIKE 'postern.%'
$$;

-- A subscription's first dead letters are reported at once. While more follow, the pause between reports grows.
CREATE FUNCTION postern.announce_dead_letters() RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    subscription int := 0;
    last postern.told;
    total record;
    reported bigint;
BEGIN
    LOOP
        subscription := (SELECT min(u.subscription_id) FROM postern.untold u WHERE u.subscription_id > subscription);
        EXIT WHEN subscription IS NULL OR NOT pg_try_advisory_xact_lock(hashtextextended('postern.untold', 0));
        SELECT t.* INTO last FROM postern.told t WHERE t.subscription_id = subscription;
        CONTINUE WHEN now() < last.told_at + last.pause;
        reported := 0;
        FOR total IN WITH taken AS (DELETE FROM postern.untold u WHERE u.subscription_id = subscription RETURNING u.reason, u.count)
            SELECT reason, sum(count) AS count FROM taken GROUP BY 1
        LOOP
            PERFORM postern.announce_about(subscription, 'deadletter.created', to_jsonb(total));
            reported := reported + total.count;
        END LOOP;
        INSERT INTO postern.told AS t VALUES (subscription, reported, now(), '10 seconds')
        ON CONFLICT (subscription_id) DO UPDATE SET count = t.count + reported, told_at = now(),
            pause = CASE WHEN now() < t.told_at + t.pause + '5 minutes' THEN least(t.pause * 4, '15 minutes') ELSE excluded.pause END;
    END LOOP;
END $$;
