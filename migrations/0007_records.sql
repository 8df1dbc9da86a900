-- What operators look back on: who changed what, and which publishes were refused.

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
    reason    text NOT NULL
);
