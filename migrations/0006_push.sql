-- What pushing needs beside the journal, and the events that Postern publishes about itself.

-- Each push subscription is served by one of the gateways that were seen lately.
CREATE TABLE postern.gateways (
    id      bigint PRIMARY KEY,
    seen_at timestamptz NOT NULL
);

CREATE TABLE postern.push_endpoints (
    subscription_id  int PRIMARY KEY REFERENCES postern.subscriptions ON DELETE CASCADE,
    -- A hash of the URL and the handshake. Consent is for that destination only.
    destination      bytea NOT NULL,
    consented        boolean NOT NULL DEFAULT false,
    validation_id    uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    validate_until   timestamptz NOT NULL DEFAULT now(),
    health           json NOT NULL DEFAULT '{"state": "starting", "recentFailures": []}',
    -- The last dead letter that was written to a folder or a queue.
    exported_through bigint NOT NULL DEFAULT 0
);

-- System events, written in the transaction that they are about and published from here.
CREATE TABLE postern.outbox (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    type     text NOT NULL,
    event_id text NOT NULL,
    at       timestamptz NOT NULL DEFAULT now(),
    data     json NOT NULL
);

-- An event that nobody subscribes to costs nothing.
CREATE FUNCTION postern.announce(of_type text, event_id text, data json) RETURNS void LANGUAGE sql AS $$
    INSERT INTO postern.outbox (type, event_id, data)
    SELECT of_type, coalesce(event_id, gen_random_uuid()::text), data
    WHERE EXISTS (SELECT FROM postern.subscriptions s WHERE s.type = of_type AND s.settings IS NOT NULL)
$$;

-- Subscriptions to system events cause none themselves, so that they cannot loop.
CREATE FUNCTION postern.announce_about(subscription int, what text, details jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT postern.announce('postern.' || what || '.v1', NULL, (details || jsonb_strip_nulls(jsonb_build_object(
        'system', s.system, 'topic', t.name, 'messageType', nullif(s.type, ''), 'subscription', s.name)))::json)
    FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id
    WHERE s.id = subscription AND s.type NOT LIKE 'postern.%'
$$;
