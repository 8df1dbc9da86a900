-- From here on a migration changes only tables and their data. src/store/sql has the functions, and describes the result.
-- A format 1 gateway that is still running must write nothing, so each table that it writes directly changes shape.

DELETE FROM postern.duties;
ALTER TABLE postern.duties RENAME due_at TO started_at;

DELETE FROM postern.gateways;
ALTER TABLE postern.gateways ADD declined jsonb NOT NULL;

ALTER TABLE postern.refusals RENAME reason TO cause;
-- What follows quoted the refused message.
UPDATE postern.refusals SET cause = regexp_replace(cause, '( At |: the key ).*', '');

ALTER TABLE postern.topics ADD retention_seconds bigint, ADD dead_letter_retention_seconds bigint, ADD oldest_head bigint NOT NULL DEFAULT 0;
ALTER TABLE postern.subscriptions ADD is_suspect boolean NOT NULL DEFAULT false, ADD kept_through bigint NOT NULL DEFAULT 0;
CREATE INDEX ON postern.subscriptions (system) WHERE settings IS NOT NULL;

CREATE TABLE postern.heads (
    topic_id      int NOT NULL,
    segment_id    int NOT NULL,
    last_position bigint NOT NULL,
    link          bigint NOT NULL,
    accepted_at   timestamptz NOT NULL,
    PRIMARY KEY (topic_id, last_position, segment_id)
);

-- No commit of format 1 may be under way. Each segment is read by its own name, which locks no other.
LOCK postern.segments;
DO $$
DECLARE
    segment postern.segments;
BEGIN
    FOR segment IN SELECT DISTINCT ON (topic_id) * FROM postern.segments WHERE first_position IS NOT NULL ORDER BY topic_id, id DESC LOOP
        EXECUTE format('INSERT INTO postern.heads SELECT $1, $2, coalesce(max(last_position), $3 - 1), 0, coalesce(max(accepted_at), $4)
                        FROM (SELECT * FROM postern.log_%s ORDER BY last_position DESC LIMIT 1) newest', segment.id)
        USING segment.topic_id, segment.id, segment.first_position, segment.started_at;
    END LOOP;
END $$;

ALTER TABLE postern.scheduled ADD keyed_by text;
UPDATE postern.scheduled SET keyed_by = split_part(convert_from(envelopes, 'UTF8'), E'\t', 2)
WHERE convert_from(envelopes, 'UTF8') ~ E'[^\t]\t\\{';
CREATE INDEX ON postern.scheduled (topic_id, keyed_by, deliver_at) WHERE keyed_by IS NOT NULL;

DO $$
BEGIN
    ALTER TABLE postern.scheduled ALTER envelopes SET COMPRESSION lz4, ALTER bodies SET COMPRESSION lz4,
        ALTER envelopes SET STORAGE EXTENDED, ALTER bodies SET STORAGE EXTENDED;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

ALTER TABLE postern.dead_letters RENAME TO single_letters;
ALTER INDEX postern.dead_letters_pkey RENAME TO single_letters_pkey;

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

CREATE TABLE postern.loose_runs (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id bigint NOT NULL
);

CREATE TABLE postern.dead_letters (
    subscription_id int NOT NULL,
    topic_id        int NOT NULL,
    run_id          bigint NOT NULL REFERENCES postern.dead_runs,
    last_id         bigint NOT NULL,
    last_position   bigint NOT NULL,
    last_number     bigint,
    redriven_at     timestamptz,
    dead_at         timestamptz NOT NULL,
    lock_id         bigint,
    epoch           int NOT NULL,
    size            int NOT NULL,
    delivery_count  int NOT NULL,
    reason          text NOT NULL,
    detail          text,
    to_export       boolean NOT NULL,
    PRIMARY KEY (subscription_id, last_id)
);
CREATE SEQUENCE postern.dead_letter_ids;
CREATE INDEX ON postern.dead_letters (subscription_id, last_position, last_id);
CREATE INDEX ON postern.dead_letters (subscription_id, last_number) WHERE last_number IS NOT NULL;
CREATE INDEX ON postern.dead_letters (subscription_id, last_id) WHERE to_export;
CREATE INDEX ON postern.dead_letters (topic_id, dead_at) WHERE redriven_at IS NULL;
CREATE INDEX ON postern.dead_letters (run_id);

INSERT INTO postern.dead_runs (topic_id, first_position, last_position, accepted_at, type, envelopes, bodies)
SELECT topic_id, position, position, accepted_at, type,
    concat_ws(E'\t', id, publisher, ordering_key, attributes) || E'\n', convert_to(body || E'\x1e', 'UTF8')
FROM postern.dead_messages m WHERE EXISTS (SELECT FROM postern.single_letters d WHERE (d.topic_id, d.position) = (m.topic_id, m.position));
INSERT INTO postern.dead_letters
SELECT d.subscription_id, d.topic_id, k.id, d.id, d.position, d.redrive_number, CASE WHEN d.redriven THEN now() END,
    d.dead_at, d.lock_id, d.epoch, 1, d.delivery_count, d.reason, d.detail, d.id > coalesce(e.exported_through, 0)
        AND coalesce(s.settings #>> '{push,operator,deadLetterFolder}', s.settings #>> '{push,operator,deadLetterQueue}') IS NOT NULL
FROM postern.single_letters d JOIN postern.dead_runs k ON (k.topic_id, k.first_position) = (d.topic_id, d.position)
LEFT JOIN postern.subscriptions s ON s.id = d.subscription_id LEFT JOIN postern.push_endpoints e ON e.subscription_id = s.id;
SELECT setval('postern.dead_letter_ids', nextval(pg_get_serial_sequence('postern.single_letters', 'id')), false);
DROP TABLE postern.single_letters, postern.dead_messages;

ALTER TABLE postern.push_endpoints DROP exported_through, ADD allowed_per_minute int;

CREATE TABLE postern.sessions (
    id         bytea PRIMARY KEY,
    identity   json NOT NULL,
    expires_at timestamptz NOT NULL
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

CREATE INDEX ON postern.scheduled (id);

CREATE OR REPLACE FUNCTION postern.unpack(first_position bigint, envelopes text, bodies bytea)
RETURNS TABLE ("position" bigint, id text, publisher text, ordering_key text, attributes text, body text)
LANGUAGE sql STABLE AS $$
    SELECT first_position + m.n - 1, split_part(m.envelope, E'\t', 1), split_part(m.envelope, E'\t', 2),
           split_part(m.envelope, E'\t', 3), split_part(m.envelope, E'\t', 4), m.body
    FROM ROWS FROM (string_to_table(envelopes, E'\n'), string_to_table(convert_from(bodies, 'UTF8'), E'\x1e'))
        WITH ORDINALITY AS m (envelope, body, n)
    -- An erased message has no id.
    WHERE split_part(m.envelope, E'\t', 1) <> ''
$$;

CREATE TABLE postern.untold (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    reason          text NOT NULL,
    count           bigint NOT NULL,
    PRIMARY KEY (subscription_id, id)
);

CREATE TABLE postern.told (
    subscription_id int PRIMARY KEY REFERENCES postern.subscriptions ON DELETE CASCADE,
    count           bigint NOT NULL,
    told_at         timestamptz NOT NULL,
    pause           interval NOT NULL
);

CREATE TABLE postern.turns (
    subscription_id int NOT NULL REFERENCES postern.subscriptions ON DELETE CASCADE,
    id              bigint GENERATED ALWAYS AS IDENTITY,
    kind            text NOT NULL CHECK (kind IN ('start', 'seek', 'filter')),
    settled_through bigint NOT NULL,
    read_through    bigint NOT NULL,
    cursor          bigint,
    filter          json,
    PRIMARY KEY (subscription_id, id)
);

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

CREATE TABLE postern.submissions (
    id      bytea PRIMARY KEY,
    sent_at timestamptz NOT NULL DEFAULT now(),
    notice  text,
    next    text
);

-- Nothing is known of what came before.
INSERT INTO postern.turns (subscription_id, kind, settled_through, read_through, cursor, filter)
SELECT s.id, 'seek', 0, h.last, h.last, s.settings -> 'filter' FROM postern.subscriptions s,
    LATERAL (SELECT coalesce(max(last_position), 0) AS last FROM postern.heads WHERE topic_id = s.topic_id) h
WHERE s.settings IS NOT NULL;
