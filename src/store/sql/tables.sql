-- Today's tables. The migrations make them, and a test holds this description to what they make.
-- Each has an index, which is how a gateway tells that a restore has finished.

-- Keys that gateways share, and the random part of the incarnation.
CREATE TABLE postern.secrets (
    name  text PRIMARY KEY,
    value bytea NOT NULL
);

-- Work that one gateway does for all.
CREATE TABLE postern.duties (
    name       text PRIMARY KEY,
    started_at timestamptz NOT NULL
);

CREATE TABLE postern.topics (
    id                            int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name                          text NOT NULL UNIQUE,
    is_open                       boolean NOT NULL,
    -- Retention has given up every position at or below the floor.
    floor                         bigint NOT NULL DEFAULT 0,
    removed_dead_letters          bigint NOT NULL DEFAULT 0,
    -- As last set, for when the topic has left the settings. Null if it left under format 1.
    retention_seconds             bigint,
    dead_letter_retention_seconds bigint,
    -- The heads below it have been pruned.
    oldest_head                   bigint NOT NULL DEFAULT 0
);

-- Each type's home topic. A type that is here but has no contract in force is retired.
CREATE TABLE postern.message_types (
    name     text PRIMARY KEY,
    topic_id int NOT NULL REFERENCES postern.topics
);

-- Each type's contracts. The one with the highest version is in force, unless its change is `removed`.
CREATE TABLE postern.contracts (
    type          text NOT NULL,
    version       int NOT NULL,
    change        text NOT NULL CHECK (change IN ('added', 'changed', 'removed')),
    revision      bigint NOT NULL,
    digest        bytea NOT NULL,
    schema        text NOT NULL,
    deprecated_at timestamptz,
    adopted_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (type, version)
);

-- Types whose file some gateway lacks. One that has the file deletes the row; otherwise the type is retired.
CREATE TABLE postern.missing_files (
    type  text PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- A segment is one partition of the log. It has no first position until the topic switches to it.
CREATE TABLE postern.segments (
    id             int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic_id       int NOT NULL REFERENCES postern.topics,
    first_position bigint,
    started_at     timestamptz
);
CREATE INDEX ON postern.segments (topic_id, id);
CREATE UNIQUE INDEX one_spare_segment ON postern.segments (topic_id) WHERE first_position IS NULL;

-- Where a log ends: a row for each commit, since one that was updated would slow down under a backup.
CREATE TABLE postern.heads (
    topic_id      int NOT NULL,
    segment_id    int NOT NULL,
    last_position bigint NOT NULL,
    -- Each commit mixes a random number into it, so a gateway that expects this link knows of every commit.
    link          bigint NOT NULL,
    accepted_at   timestamptz NOT NULL,
    PRIMARY KEY (topic_id, last_position, segment_id)
);

-- Insert-only. Positions start at 1 and have no gaps.
-- A row is a run: consecutive messages of one type, packed so that PostgreSQL does no work per message.
-- Neither separator can occur in what it separates: JSON escapes control characters, and ids and keys have none.
CREATE TABLE postern.log (
    segment_id     int NOT NULL,
    bytes          int NOT NULL,
    first_position bigint NOT NULL,
    last_position  bigint NOT NULL,
    -- Messages of this type in this segment, up to and including this row.
    type_count     bigint NOT NULL,
    accepted_at    timestamptz NOT NULL,
    type           text COLLATE "C" NOT NULL,
    -- A line for each message: id, publisher, ordering key and the other attributes as JSON, between tabs.
    envelopes      text NOT NULL,
    -- Each message's JSON, followed by the record separator U+001E.
    bodies         bytea NOT NULL
) PARTITION BY LIST (segment_id);
CREATE INDEX ON postern.log (last_position);
CREATE INDEX ON postern.log (type, last_position);

DO $$
BEGIN
    ALTER TABLE postern.log ALTER envelopes SET COMPRESSION lz4, ALTER bodies SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- A server built without lz4 keeps its default.
END $$;

-- Users' own views may depend on this function and the view, so they change by migration, like tables.
CREATE FUNCTION postern.unpack(first_position bigint, envelopes text, bodies bytea)
RETURNS TABLE ("position" bigint, id text, publisher text, ordering_key text, attributes text, body text)
LANGUAGE sql STABLE AS $$
    SELECT first_position + m.n - 1, split_part(m.envelope, E'\t', 1), split_part(m.envelope, E'\t', 2),
           split_part(m.envelope, E'\t', 3), split_part(m.envelope, E'\t', 4), m.body
    FROM ROWS FROM (string_to_table(envelopes, E'\n'), string_to_table(convert_from(bodies, 'UTF8'), E'\x1e'))
        WITH ORDINALITY AS m (envelope, body, n)
    -- An erased message has no id.
    WHERE split_part(m.envelope, E'\t', 1) <> ''
$$;

-- For operators: SELECT * FROM postern.messages WHERE id = '...'
CREATE VIEW postern.messages AS
SELECT t.name AS topic, l.accepted_at, l.type, m.*
FROM postern.log l
JOIN postern.segments s ON s.id = l.segment_id
JOIN postern.topics t ON t.id = s.topic_id
CROSS JOIN postern.unpack(l.first_position, l.envelopes, l.bodies) m;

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
    -- Its publisher, if any of its messages has an ordering key.
    keyed_by   text,
    PRIMARY KEY (topic_id, deliver_at, id)
);
CREATE INDEX ON postern.scheduled (topic_id, keyed_by, deliver_at) WHERE keyed_by IS NOT NULL;
CREATE INDEX ON postern.scheduled (id);
ALTER TABLE postern.scheduled ALTER envelopes SET STORAGE EXTERNAL, ALTER bodies SET STORAGE EXTERNAL;

DO $$
BEGIN
    ALTER TABLE postern.scheduled ALTER envelopes SET COMPRESSION lz4, ALTER bodies SET COMPRESSION lz4,
        ALTER envelopes SET STORAGE EXTENDED, ALTER bodies SET STORAGE EXTENDED;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

-- A row is an address. It outlives an unsubscribe for as long as it has dead letters.
CREATE TABLE postern.subscriptions (
    id         int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    system     text NOT NULL,
    -- A type or a pattern. Empty for everything on an open topic.
    type       text NOT NULL,
    name       text NOT NULL,
    topic_id   int NOT NULL REFERENCES postern.topics,
    -- A copy of what the journal says, for listing. Null while nobody is subscribed.
    settings   json,
    pushed     boolean GENERATED ALWAYS AS (settings ->> 'push' IS NOT NULL) STORED,
    changed_at timestamptz NOT NULL DEFAULT now(),
    mail_after timestamptz NOT NULL DEFAULT now(),
    -- A gateway could not read the journal. Retention has then made dead letters of all up to `kept_through`.
    is_suspect   boolean NOT NULL DEFAULT false,
    kept_through bigint NOT NULL DEFAULT 0,
    UNIQUE (system, type, name, topic_id)
);
CREATE INDEX ON postern.subscriptions (system) WHERE settings IS NOT NULL;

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

-- Messages that were given up on, packed as in the log. Subscriptions that give up on the same ones share them.
CREATE TABLE postern.dead_runs (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic_id       int NOT NULL,
    first_position bigint NOT NULL,
    last_position  bigint NOT NULL,
    accepted_at    timestamptz NOT NULL,
    type           text NOT NULL,
    envelopes      text NOT NULL,
    bodies         bytea NOT NULL
);
CREATE INDEX ON postern.dead_runs (topic_id, first_position);

DO $$
BEGIN
    ALTER TABLE postern.dead_runs ALTER envelopes SET COMPRESSION lz4, ALTER bodies SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

-- Kept runs that have lost a dead letter, and may have none left.
CREATE TABLE postern.loose_runs (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL
);

-- A row is `size` dead letters of one kept run that are alike, with consecutive ids, positions and numbers.
CREATE TABLE postern.dead_letters (
    subscription_id int NOT NULL,
    topic_id        int NOT NULL,
    run_id          bigint NOT NULL REFERENCES postern.dead_runs,
    last_id         bigint NOT NULL,
    last_position   bigint NOT NULL,
    -- Their place among the subscription's redriven messages, and since when they are waiting there, if they are.
    last_number     bigint,
    redriven_at     timestamptz,
    dead_at         timestamptz NOT NULL,
    -- The lock whose tokens may still settle them, and the epoch that those are from.
    lock_id         bigint,
    epoch           int NOT NULL,
    size            int NOT NULL,
    delivery_count  int NOT NULL,
    reason          text NOT NULL,
    detail          text,
    -- They have yet to be copied to the subscription's folder or queue.
    to_export       boolean NOT NULL,
    PRIMARY KEY (subscription_id, last_id)
);
CREATE SEQUENCE postern.dead_letter_ids;
CREATE INDEX ON postern.dead_letters (subscription_id, last_position, last_id);
CREATE INDEX ON postern.dead_letters (subscription_id, last_number) WHERE last_number IS NOT NULL;
CREATE INDEX ON postern.dead_letters (subscription_id, last_id) WHERE to_export;
CREATE INDEX ON postern.dead_letters (topic_id, dead_at) WHERE redriven_at IS NULL;
CREATE INDEX ON postern.dead_letters (run_id);

-- Dead letters that no email has reported yet.
CREATE TABLE postern.unmailed (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    reason          text NOT NULL,
    count           bigint NOT NULL,
    dead_at         timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (subscription_id, id)
);

-- Dead letters that no system event has reported yet.
CREATE TABLE postern.untold (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    reason          text NOT NULL,
    count           bigint NOT NULL,
    PRIMARY KEY (subscription_id, id)
);

-- How many have been reported, and how long the next report waits for more to gather.
CREATE TABLE postern.told (
    subscription_id int PRIMARY KEY REFERENCES postern.subscriptions ON DELETE CASCADE,
    count           bigint NOT NULL,
    told_at         timestamptz NOT NULL,
    pause           interval NOT NULL
);

-- A subscription's last starts, seeks and changes of filter, from which a trace tells what became of a message.
CREATE TABLE postern.turns (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    kind            text NOT NULL CHECK (kind IN ('start', 'seek', 'filter')),
    -- How far it had come before.
    settled_through bigint NOT NULL,
    read_through    bigint NOT NULL,
    -- Where it went on, unless only its filter changed, and under which filter.
    cursor          bigint,
    filter          json,
    PRIMARY KEY (subscription_id, id)
);

-- What became of retained messages that left a subscription by way of its dead letters. Redriven ones count as resent.
CREATE TABLE postern.endings (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    first_position  bigint NOT NULL,
    last_position   bigint NOT NULL,
    how             text NOT NULL CHECK (how IN ('discarded', 'lapsed', 'resent')),
    PRIMARY KEY (subscription_id, last_position, id)
);

CREATE TABLE postern.access_requests (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    system       text NOT NULL,
    type         text NOT NULL,
    reason       text NOT NULL,
    personal     boolean NOT NULL,
    state        text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'approved', 'denied', 'revoked')),
    requested_at timestamptz NOT NULL DEFAULT now(),
    decided_at   timestamptz,
    expires_at   timestamptz
);
CREATE UNIQUE INDEX one_open_request ON postern.access_requests (system, type) WHERE state = 'pending';
CREATE INDEX ON postern.access_requests (id) WHERE state = 'approved';

-- Dashboard forms that have been sent, so that sending one again does nothing. One that is under way has no notice yet.
CREATE TABLE postern.submissions (
    id      bytea PRIMARY KEY,
    sent_at timestamptz NOT NULL DEFAULT now(),
    notice  text,
    next    text
);

-- Each push subscription is served by one of the gateways that were seen lately and have not declined it.
CREATE TABLE postern.gateways (
    id       bigint PRIMARY KEY,
    seen_at  timestamptz NOT NULL,
    -- The reason, by subscription id.
    declined jsonb NOT NULL
);

CREATE TABLE postern.push_endpoints (
    subscription_id  int PRIMARY KEY REFERENCES postern.subscriptions ON DELETE CASCADE,
    -- A hash of the URL and the handshake. Consent is for that destination only.
    destination      bytea NOT NULL,
    consented        boolean NOT NULL DEFAULT false,
    validation_id    uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    validate_until   timestamptz NOT NULL DEFAULT now(),
    health           json NOT NULL DEFAULT '{"state": "starting", "recentFailures": []}',
    -- The requests that it consented to, if it named a rate.
    allowed_per_minute int
);

-- System events, written in the transaction that they are about and published from here.
CREATE TABLE postern.outbox (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    type     text NOT NULL,
    event_id text NOT NULL,
    at       timestamptz NOT NULL DEFAULT now(),
    data     json NOT NULL
);

CREATE TABLE postern.audit (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at           timestamptz NOT NULL DEFAULT now(),
    actor        text NOT NULL,
    action       text NOT NULL,
    system       text NOT NULL,
    subscription text NOT NULL,
    detail       text NOT NULL
);
CREATE INDEX ON postern.audit (at);

CREATE TABLE postern.refusals (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at        timestamptz NOT NULL DEFAULT now(),
    publisher text NOT NULL,
    stream    text NOT NULL,
    -- The message ids and the tracking id, as far as they could be read.
    labels    text[] NOT NULL,
    -- Paths and rules, and never a value.
    cause     text NOT NULL
);

-- Who is signed in to the dashboard, by a hash of their cookie.
CREATE TABLE postern.sessions (
    id         bytea PRIMARY KEY,
    identity   json NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Erasures run one at a time, in order of their ids.
CREATE TABLE postern.erasures (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- What to erase. It is forgotten when the erasure is done.
    target       json,
    is_dry_run   boolean NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    done_at      timestamptz,
    leased_until timestamptz NOT NULL DEFAULT now(),
    -- How far it has come: the pile that it is in (see postern.pile_table), and the keys of that pile's rows that are left.
    pile         int NOT NULL DEFAULT -1,
    after        bigint NOT NULL DEFAULT 0,
    through      bigint NOT NULL DEFAULT 0,
    scheduled    bigint NOT NULL DEFAULT 0,
    messages     bigint NOT NULL DEFAULT 0,
    dead_letters bigint NOT NULL DEFAULT 0,
    refusals     bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON postern.erasures (id) WHERE done_at IS NULL;

-- Messages that were removed whole. Each leaves an empty place in its run, which must not become a dead letter.
CREATE TABLE postern.erased (
    topic_id int NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (topic_id, position)
);
