use std::sync::Arc;

use serde::Deserialize;
use sqlx::{Row, postgres::PgRow};

use super::{Page, Result, Store, SubscriptionId, TopicId, column, name, time};
use crate::model::{
    Message, Position, Run, Timestamp,
    dead_letter::{DeadLetter, DeadLetterId, Fate, Reason, Search},
    subscription::{Epoch, Slot, Source},
};

/// Bounds the work of one statement that copies or returns message bodies.
const PAGE_BYTES: i64 = 8 * 1024 * 1024;
const REDRIVEN_PAGE_MESSAGES: i64 = 1000;

impl Store {
    /// Copies messages out of the log, for dead letters to refer to.
    pub async fn keep_messages(&self, topic: TopicId, positions: &[Position]) -> Result<()> {
        let query = || {
            sqlx::query("SELECT postern.keep_messages($1, $2, $3)")
                .bind(topic)
                .bind(positions)
                .bind(PAGE_BYTES)
        };
        while !self.pool.row(query()).await?.get::<bool, _>(0) {}
        Ok(())
    }

    /// Which of these messages became dead letters in this epoch.
    pub async fn fates(
        &self,
        topic: TopicId,
        subscription: SubscriptionId,
        epoch: Epoch,
        slots: &[Slot],
    ) -> Result<Vec<(Slot, Fate)>> {
        let query = sqlx::query(
            "SELECT w.n, d.id, d.reason, d.lock_id
             FROM unnest($4::bigint[], $5::boolean[]) WITH ORDINALITY w (position, in_log, n), LATERAL (
                 SELECT * FROM postern.dead_letters
                 WHERE w.in_log AND (topic_id, position, subscription_id) = ($1, w.position, $2)
                 UNION ALL SELECT * FROM postern.dead_letters
                 WHERE NOT w.in_log AND (subscription_id, redrive_number) = ($2, w.position) OFFSET 0
             ) d WHERE d.epoch = $3",
        );
        let query =
            query.bind(topic).bind(subscription).bind(epoch).bind(column(slots, |slot| slot.position));
        let rows = self.pool.rows(query.bind(column(slots, |slot| slot.source == Source::Log))).await?;
        let fate = |row: &PgRow| {
            let slot = slots[row.get::<i64, _>("n") as usize - 1];
            Ok((slot, Fate { id: row.get("id"), reason: reason(row)?, lock: row.get("lock_id") }))
        };
        rows.iter().map(fate).collect()
    }

    /// Redriven messages numbered above `after` and up to `last`, each as a run of one.
    pub async fn read_redriven(
        &self,
        subscription: SubscriptionId,
        after: Position,
        last: Position,
    ) -> Result<Page> {
        let query = sqlx::query(
            "SELECT * FROM (
                 SELECT d.redrive_number, m.*, count(*) OVER () AS found,
                        sum(octet_length(m.body)) OVER (ORDER BY d.redrive_number) - octet_length(m.body) AS bytes_before
                 FROM (SELECT * FROM postern.dead_letters
                       WHERE subscription_id = $1 AND redrive_number > $2 AND redrive_number <= $3 AND redriven
                       ORDER BY redrive_number LIMIT $4) d,
                 LATERAL (SELECT * FROM postern.dead_messages
                     WHERE (topic_id, position) = (d.topic_id, d.position) OFFSET 0) m
             ) page WHERE bytes_before < $5 ORDER BY redrive_number",
        );
        let query =
            query.bind(subscription).bind(after).bind(last).bind(REDRIVEN_PAGE_MESSAGES).bind(PAGE_BYTES / 8);
        let rows = self.pool.page(query).await?;
        let runs: Vec<_> = rows.iter().map(|row| run_of_one(row, row.get("redrive_number"))).collect();
        let found = rows.first().map_or(0, |row| row.get::<i64, _>("found"));
        let complete = found < REDRIVEN_PAGE_MESSAGES && found as usize == runs.len();
        let end = runs.last().filter(|_| !complete).map_or(last, |run| run.last());
        Ok(Page { runs, end })
    }

    /// One page in order of id, and whether more follow.
    pub async fn dead_letters(
        &self,
        subscription: SubscriptionId,
        search: &Search,
    ) -> Result<(Vec<DeadLetter>, bool)> {
        // OFFSET 0 fixes the plan. Without statistics, as after a failover, a join would read every message for each page.
        let query = sqlx::query(
            "SELECT * FROM (
                 SELECT *, count(*) OVER () AS found,
                        sum(octet_length(body)) OVER (ORDER BY letter_id) - octet_length(body) AS bytes_before
                 FROM (SELECT d.id AS letter_id, d.reason, d.detail, d.delivery_count, d.dead_at, m.*
                       FROM (SELECT * FROM postern.dead_letters
                             WHERE subscription_id = $1 AND id > $2 AND NOT redriven
                               AND ($3::bigint IS NULL OR id = $3) AND ($5::text IS NULL OR reason = $5)
                               AND ($6::timestamptz IS NULL OR dead_at >= $6)
                                   AND ($7::timestamptz IS NULL OR dead_at < $7)
                             ORDER BY id OFFSET 0) d,
                       LATERAL (SELECT * FROM postern.dead_messages
                           WHERE (topic_id, position) = (d.topic_id, d.position) OFFSET 0) m
                       WHERE ($4::text IS NULL OR m.id = $4)
                         AND ($8::text IS NULL OR strpos(
                             lower(concat_ws(' ', d.detail, m.attributes, m.body)), lower($8)) > 0)
                       ORDER BY d.id LIMIT $9 + 1) matching
             ) page WHERE bytes_before < $10 ORDER BY letter_id LIMIT $9",
        )
        .bind(subscription)
        .bind(search.after)
        .bind(search.id)
        .bind(search.message_id.as_deref())
        .bind(search.reason.and_then(|reason| serde_json::json!(reason).as_str().map(str::to_owned)))
        .bind(search.from.map(Timestamp::to_utc))
        .bind(search.to.map(Timestamp::to_utc))
        .bind(search.text.as_deref())
        .bind(search.limit as i64)
        .bind(PAGE_BYTES);
        let rows = self.pool.slow_page(query).await?;
        let more = rows.first().is_some_and(|row| row.get::<i64, _>("found") as usize > rows.len());
        Ok((rows.iter().map(dead_letter).collect::<Result<_>>()?, more))
    }

    /// Ids above `after` of the dead letters that existed at `moment`.
    pub async fn dead_letter_ids(
        &self,
        subscription: SubscriptionId,
        moment: Timestamp,
        after: DeadLetterId,
        limit: usize,
    ) -> Result<Vec<DeadLetterId>> {
        let query = sqlx::query(
            "SELECT id FROM postern.dead_letters
             WHERE subscription_id = $1 AND id > $2 AND dead_at <= $3 AND NOT redriven ORDER BY id LIMIT $4",
        );
        let rows = self
            .pool
            .slow_page(query.bind(subscription).bind(after).bind(moment.to_utc()).bind(limit as i64))
            .await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    pub async fn discard_dead_letters(
        &self,
        subscription: SubscriptionId,
        ids: &[DeadLetterId],
    ) -> Result<u64> {
        let query = sqlx::query(
            "DELETE FROM postern.dead_letters
             WHERE subscription_id = $1 AND id BETWEEN $2 AND $3 AND id = ANY ($4) AND NOT redriven RETURNING id",
        );
        let query = query.bind(subscription).bind(ids.iter().min()).bind(ids.iter().max()).bind(ids);
        Ok(self.pool.slow_page(query).await?.len() as u64)
    }

    /// The dead letters, and the redriven ones numbered above `redriven_after`.
    pub async fn count_dead_letters(
        &self,
        subscription: SubscriptionId,
        redriven_after: Position,
    ) -> Result<(u64, u64)> {
        let query = sqlx::query(
            "SELECT count(*) FILTER (WHERE NOT redriven), count(*) FILTER (WHERE redriven
             AND redrive_number > $2)
             FROM postern.dead_letters WHERE subscription_id = $1",
        );
        let row = self.pool.slow_row(query.bind(subscription).bind(redriven_after)).await?;
        Ok((row.get::<i64, _>(0) as u64, row.get::<i64, _>(1) as u64))
    }
}

fn reason(row: &PgRow) -> Result<Reason> {
    let text = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(row.get("reason"));
    Ok(Reason::deserialize(text).map_err(|error| sqlx::Error::Decode(error.into()))?)
}

fn run_of_one(row: &PgRow, position: Position) -> Arc<Run> {
    let [id, ordering_key, attributes, body] =
        ["id", "ordering_key", "attributes", "body"].map(|column| row.get(column));
    let message = Message::new(name(row, "publisher"), id, ordering_key, attributes, body);
    Arc::new(Run::new(position, time(row, "accepted_at"), name(row, "type"), vec![message]))
}

fn dead_letter(row: &PgRow) -> Result<DeadLetter> {
    let position = row.get("position");
    Ok(DeadLetter {
        id: row.get("letter_id"),
        reason: reason(row)?,
        detail: row.get("detail"),
        delivery_count: row.get::<i32, _>("delivery_count") as u32,
        dead_at: time(row, "dead_at"),
        message: run_of_one(row, position).get(position).expect("a run holds its first position"),
    })
}
