use std::sync::Arc;

use sqlx::{Row, postgres::PgRow};

use super::{
    Result, Server, Store, TopicId, column, name, optional_time,
    packing::{Packed, body, ends, envelope, unpack},
    time,
};
use crate::model::{Message, Name, Position, Run, Timestamp};

/// Messages that will share a row.
pub struct NewRun<'a> {
    pub message_type: &'a Name,
    pub deliver_at: Option<Timestamp>,
    pub messages: Vec<&'a Message>,
    pub bytes: usize,
}

/// Marks a publish, or one message, as stored, so that a repeat is not.
#[derive(Clone)]
pub struct PublishKey {
    pub key: Vec<u8>,
    pub fingerprint: Vec<u8>,
    /// The ids that were answered, a line each.
    pub ids: String,
}

pub enum LogAppended {
    Stored {
        server: Server,
        previous_head: Position,
        accepted_at: Timestamp,
    },
    /// Nothing was stored.
    KeysTaken(Vec<PublishKey>),
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub server: Server,
    pub position: Position,
}

/// Every run that was asked for, up to `end`.
pub struct Page {
    pub runs: Vec<Arc<Run>>,
    pub end: Position,
}

impl Store {
    pub async fn use_topic(&self, name: &str, is_open: bool) -> Result<TopicId> {
        Ok(self
            .pool
            .row(sqlx::query("SELECT postern.use_topic($1, $2)").bind(name).bind(is_open))
            .await?
            .get(0))
    }

    pub async fn claim_homes(&self, topic: TopicId, types: &[&str]) -> Result<()> {
        let query =
            sqlx::query("SELECT postern.claim_home(name, $1) FROM unnest($2::text[]) name ORDER BY name");
        self.pool.execute(query.bind(topic).bind(types)).await
    }

    /// Scheduled runs must come last.
    pub async fn append(
        &self,
        topic: TopicId,
        runs: &[NewRun<'_>],
        keys: &[&PublishKey],
        key_seconds: u32,
    ) -> Result<LogAppended> {
        let envelopes = Packed::new(runs, envelope);
        let bodies = Packed::new(runs, body);
        let mut by_type = foldhash::HashMap::<&Name, usize>::default();
        let type_ends = runs.iter().map(|run| {
            let count = by_type.entry(run.message_type).or_default();
            *count += run.messages.len();
            *count as i32
        });
        let query = sqlx::query(
            "SELECT * FROM postern.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        )
        .bind(topic)
        .bind(column(runs, |run| &**run.message_type))
        .bind(column(runs, |run| run.deliver_at.map(Timestamp::to_utc)))
        .bind(ends(runs, |_| 1))
        .bind(type_ends.collect::<Vec<_>>())
        .bind(envelopes.ends())
        .bind(bodies.ends())
        .bind(envelopes)
        .bind(bodies)
        .bind(column(keys, |key| key.key.as_slice()))
        .bind(column(keys, |key| key.fingerprint.as_slice()))
        .bind(column(keys, |key| key.ids.as_str()))
        .bind(i64::from(key_seconds));
        let row = self.pool.row(query).await?;
        let Some(taken) = row.get::<Option<Vec<Vec<u8>>>, _>("taken_keys") else {
            let server = time(&row, "server");
            let accepted_at = time(&row, "accepted_at");
            return Ok(LogAppended::Stored { server, previous_head: row.get("previous_head"), accepted_at });
        };
        let details = row
            .get::<Vec<Vec<u8>>, _>("taken_fingerprints")
            .into_iter()
            .zip(row.get::<Vec<String>, _>("taken_ids"));
        let taken = taken.into_iter().zip(details).map(|(key, (fingerprint, ids))| PublishKey {
            key,
            fingerprint,
            ids,
        });
        Ok(LogAppended::KeysTaken(taken.collect()))
    }

    pub async fn append_due(&self, topic: TopicId, max_bytes: usize) -> Result<()> {
        let query = sqlx::query("SELECT postern.append_due($1, $2)");
        self.pool.execute(query.bind(topic).bind(max_bytes as i64)).await
    }

    pub async fn head(&self, topic: TopicId) -> Result<Head> {
        let query = sqlx::query(
            "SELECT pg_postmaster_start_time() AS server, last_position AS head FROM postern.head($1)",
        );
        Ok(head(&self.pool.row(query.bind(topic)).await?))
    }

    /// The runs above `after` and the log's head, from one snapshot.
    pub async fn read_log(
        &self,
        topic: TopicId,
        only_type: Option<&str>,
        after: Position,
        max_bytes: usize,
    ) -> Result<(Page, Head)> {
        let query = sqlx::query(
            "SELECT pg_postmaster_start_time() AS server, h.last_position AS head, r.*
             FROM postern.head($1) h LEFT JOIN postern.runs_after($1, $2, $3, $4) r ON true",
        );
        let rows =
            self.pool.rows(query.bind(topic).bind(only_type).bind(after).bind(max_bytes as i64)).await?;
        let head = head(rows.first().ok_or(sqlx::Error::RowNotFound)?);
        let stored_bytes: usize = rows
            .iter()
            .filter_map(|row| row.get::<Option<i32>, _>("bytes"))
            .map(|bytes| bytes as usize)
            .sum();
        let mut runs = rows.iter().filter_map(|row| run(row).transpose()).collect::<Result<Vec<_>>>()?;
        runs.sort_by_key(|run| run.first);
        let end = runs.last().filter(|_| stored_bytes >= max_bytes).map_or(head.position, |run| run.last());
        Ok((Page { runs, end }, head))
    }

    /// How many messages of a type lie above `after`, and when the first was accepted.
    pub async fn unread(
        &self,
        topic: TopicId,
        message_type: Option<&str>,
        after: Position,
    ) -> Result<(u64, Option<Timestamp>)> {
        let query = sqlx::query("SELECT * FROM postern.unread($1, $2, $3)");
        let row = self.pool.row(query.bind(topic).bind(message_type).bind(after)).await?;
        Ok((row.get::<i64, _>("messages") as u64, optional_time(&row, "oldest_at")))
    }

    /// The last position accepted before `moment`, or the floor if that is higher.
    pub async fn position_before(&self, topic: TopicId, moment: Timestamp) -> Result<Position> {
        let query = sqlx::query("SELECT postern.position_before($1, $2)");
        Ok(self.pool.row(query.bind(topic).bind(moment.to_utc())).await?.get(0))
    }
}

fn head(row: &PgRow) -> Head {
    Head { server: time(row, "server"), position: row.get("head") }
}

fn run(row: &PgRow) -> Result<Option<Arc<Run>>> {
    let Some(first) = row.get("first_position") else { return Ok(None) };
    let messages = unpack(row.get("envelopes"), row.get("bodies"));
    let messages = messages
        .ok_or_else(|| sqlx::Error::Decode(format!("the log is damaged at position {first}").into()))?;
    Ok(Some(Arc::new(Run::new(first, time(row, "accepted_at"), name(row, "type"), messages))))
}
