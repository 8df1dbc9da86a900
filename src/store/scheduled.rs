//! Messages that are not in their log yet: those that are due, and finding and cancelling the others.

use serde::Serialize;
use sqlx::{Row, postgres::PgRow};
use utoipa::ToSchema;

use super::{
    base::{Store, Topic, name, optional_time, packed, time},
    error::Result,
    proposal::DueRow,
    search::{Readable, labelled, with_label},
};
use crate::model::{Message, Name, Packed, Timestamp, TopicId};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ScheduledMessage)]
pub struct Scheduled {
    pub id: String,
    #[schema(value_type = String)]
    pub message_type: Name,
    #[schema(value_type = String)]
    pub publisher: Name,
    #[schema(value_type = String, format = DateTime)]
    pub deliver_at: Timestamp,
}

impl Store {
    /// When each topic's next scheduled run is due.
    pub async fn next_due(&self) -> Result<Vec<(TopicId, Timestamp)>> {
        let query = sqlx::query(
            "SELECT t.id, s.deliver_at FROM postern.topics t,
             LATERAL (SELECT deliver_at FROM postern.scheduled WHERE topic_id = t.id ORDER BY deliver_at LIMIT 1) s",
        );
        let due = |row: &PgRow| Some((TopicId(row.get("id")), optional_time(row, "deliver_at")?));
        Ok(self.pool.rows(query).await?.iter().filter_map(due).collect())
    }

    /// The first scheduled runs that are due, in turn.
    pub async fn due_runs(&self, topic: Topic, max_bytes: usize) -> Result<Vec<(DueRow, Name, Packed)>> {
        let query = topic.query(
            "SELECT * FROM (
                 SELECT *, sum(length(bodies)) OVER (ORDER BY deliver_at, id) - length(bodies) AS bytes_before
                 FROM (SELECT ctid::text AS place, * FROM postern.scheduled
                       WHERE topic_id = postern.still($1, $2) AND deliver_at <= now() ORDER BY deliver_at, id LIMIT 1000) due
             ) counted WHERE bytes_before < $3 ORDER BY deliver_at, id",
        );
        let due = |row: &PgRow| {
            Ok((
                DueRow { place: row.get("place"), id: row.get("id"), incarnation: topic.incarnation },
                name(row, "type"),
                packed(row)?,
            ))
        };
        self.pool.rows(query.bind(max_bytes as i64)).await?.iter().map(due).collect()
    }

    /// Those with this id, tracking id or subject, the last due first.
    pub async fn find_scheduled(
        &self,
        topic: Topic,
        readable: &Readable<'_>,
        label: &str,
        limit: usize,
    ) -> Result<Vec<Scheduled>> {
        let query = topic.query(with_label!(
            "l.deliver_at, m.id, l.type, m.publisher",
            "SELECT 0::bigint AS first_position, convert_from(envelopes, 'UTF8') AS envelopes, type, deliver_at FROM postern.scheduled
             WHERE topic_id = $1 AND ($8::text[] IS NULL OR $9::text[] IS NULL OR type = ANY ($8 || $9))",
            "WHERE ($8 IS NULL OR l.type = ANY ($8) OR m.publisher = ANY ($10))"
        ));
        let rows = self.pool.slow_rows(readable.bind(labelled(query, label, limit))).await?;
        let scheduled = |row| Scheduled {
            id: Row::get(row, "id"),
            message_type: name(row, "type"),
            publisher: name(row, "publisher"),
            deliver_at: time(row, "deliver_at"),
        };
        Ok(rows.iter().map(scheduled).collect())
    }

    /// Also forgets their keys, so that they can be published again.
    pub async fn cancel_scheduled(
        &self,
        (topic, topic_name): (Topic, &str),
        message_type: &str,
        publisher: &str,
        id: &str,
    ) -> Result<u64> {
        let beginning = format!("{id}\t{publisher}\t");
        let find = topic.query(
            "SELECT s.id, split_part(envelope, E'\\t', 4) AS attributes
             FROM postern.scheduled s, string_to_table(convert_from(s.envelopes, 'UTF8'), E'\\n') envelope
             WHERE s.topic_id = postern.still($1, $2) AND s.type = $3
               AND position(convert_to($4, 'UTF8') IN s.envelopes) > 0 AND starts_with(envelope, $4)",
        );
        let found = self.pool.slow_rows(find.bind(message_type).bind(&beginning)).await?;
        let run_and_key = |row: &PgRow| {
            let message = Message { id, publisher, attributes: row.get("attributes"), ..Message::default() };
            (row.get::<i64, _>("id"), message.repeat_key(topic_name, message_type))
        };
        let (runs, keys): (Vec<_>, Vec<_>) = found.iter().map(run_and_key).unzip();
        let cancel = topic.query("SELECT postern.cancel_scheduled(postern.still($1, $2), $3, $4, $5)");
        Ok(self.pool.slow_row(cancel.bind(beginning).bind(runs).bind(keys)).await?.get::<i64, _>(0) as u64)
    }
}
