-- What every other part relies on: keys, locks and duties that one gateway performs for all.

CREATE TABLE postern.secrets (
    name  text PRIMARY KEY,
    value bytea NOT NULL
);

CREATE TABLE postern.duties (
    name   text PRIMARY KEY,
    due_at timestamptz NOT NULL
);

-- The first half of an advisory lock's key, chosen to stay clear of other users of the database.
CREATE FUNCTION postern.topic_lock() RETURNS int IMMUTABLE RETURN 1886352129;
CREATE FUNCTION postern.journal_lock() RETURNS int IMMUTABLE RETURN 1886352130;
CREATE FUNCTION postern.system_lock() RETURNS int IMMUTABLE RETURN 1886352131;

-- Every write starts here. A stricter isolation would read a head from before the lock was granted,
-- and an asynchronous commit would answer success for a message that a crash can still lose.
CREATE FUNCTION postern.begin_write() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'Postern needs default_transaction_isolation = ''read committed''' USING ERRCODE = 'PN001';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Takes a lock until the transaction ends.
CREATE FUNCTION postern.lock(class int, id int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(class, id) THEN
        PERFORM postern.wait_for_lock(class, id);
    END IF;
END $$;

-- A frozen gateway can outlast every server-side timeout, so a waiter ends a holder that has kept the
-- lock for seconds while waiting on its client.
CREATE FUNCTION postern.wait_for_lock(class int, id int) RETURNS void LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
BEGIN
    FOR attempt IN 1..7 LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock(class, id);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_stat_clear_snapshot();
            PERFORM pg_terminate_backend(a.pid)
            FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
            WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 2
              AND l.classid = class::oid AND l.objid = id::oid
              AND a.datname = current_database() AND a.usename = session_user
              AND a.application_name = 'postern' AND a.wait_event_type = 'Client'
              AND a.state_change < clock_timestamp() - interval '2 seconds';
        END;
    END LOOP;
    RAISE 'a Postern lock stayed busy' USING ERRCODE = 'lock_not_available';
END $$;
