use serde::Serialize;
use sqlx::Row;
use utoipa::ToSchema;

use super::{
    base::{Store, name, time},
    error::Result,
};
use crate::model::{Incarnation, Name, Timestamp};

const KEPT_REFUSALS: i64 = 1000;
const AUDIT_DAYS: i32 = 400;

pub struct AuditEntry {
    pub id: i64,
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    pub subscription: String,
    pub detail: String,
}

#[derive(Serialize, ToSchema)]
pub struct RefusedPublish {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[schema(value_type = String)]
    pub publisher: Name,
    /// The message type, or the topic.
    #[schema(value_type = String)]
    pub stream: Name,
    pub labels: Vec<String>,
    pub reason: String,
}

impl Store {
    pub async fn audit(
        &self,
        actor: &str,
        action: &str,
        (system, on): (&str, &str),
        detail: &str,
    ) -> Result<()> {
        let query = sqlx::query(
            "WITH old AS (DELETE FROM postern.audit WHERE id IN (
                 SELECT id FROM postern.audit WHERE at < now() - make_interval(days => $6) LIMIT 100
                     FOR UPDATE SKIP LOCKED))
             INSERT INTO postern.audit (actor, action, system, subscription, detail)
                 SELECT $1, $2, $3, $4, $5 WHERE postern.be_restored('postern.audit')",
        );
        let query = query.bind(actor).bind(action).bind(system).bind(on).bind(detail);
        self.pool.execute(query.bind(AUDIT_DAYS)).await
    }

    /// The newest first, of those that have `text` in any letter case. `systems` is `None` for everyone's.
    pub async fn audit_entries(
        &self,
        systems: Option<&[&str]>,
        text: &str,
        before: i64,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let query = sqlx::query(
            "SELECT * FROM postern.audit WHERE ($1::text[] IS NULL OR system = ANY ($1)) AND id < $2
             AND concat_ws(' ', actor, action, subscription, detail) ~ $4
             ORDER BY id DESC LIMIT $3",
        );
        let rows = self
            .pool
            .slow_rows(query.bind(systems).bind(before).bind(limit as i64).bind(in_any_case(text)))
            .await?;
        let entries = rows.iter().map(|row| {
            let [actor, action, subscription, detail] =
                ["actor", "action", "subscription", "detail"].map(|column| row.get(column));
            AuditEntry { id: row.get("id"), at: time(row, "at"), actor, action, subscription, detail }
        });
        Ok(entries.collect())
    }

    pub async fn note_refusal(&self, incarnation: Incarnation, refusal: &RefusedPublish) -> Result<()> {
        let query = sqlx::query(
            "WITH new AS (INSERT INTO postern.refusals (publisher, stream, labels, cause)
             SELECT $1, $2, $3, $4 WHERE postern.incarnation() = $6 RETURNING id)
             DELETE FROM postern.refusals WHERE id <= (SELECT id FROM new) - $5",
        );
        let query = query
            .bind(&*refusal.publisher)
            .bind(&*refusal.stream)
            .bind(&refusal.labels)
            .bind(&refusal.reason);
        self.pool.execute(query.bind(KEPT_REFUSALS).bind(incarnation.0)).await
    }

    /// The newest first: those with this label, or all. Each comes with only its first labels, and the one asked for.
    pub async fn refusals(
        &self,
        publishers: Option<&[&str]>,
        label: Option<&str>,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<RefusedPublish>> {
        let query = sqlx::query(
            "SELECT at, publisher, stream, cause, labels[:100] || CASE WHEN NOT $2 = ANY (labels[:100]) THEN ARRAY[$2] END AS labels
             FROM postern.refusals WHERE ($1::text[] IS NULL OR publisher = ANY ($1)) AND ($2::text IS NULL OR $2 = ANY (labels))
             ORDER BY id DESC OFFSET $3 LIMIT $4",
        );
        let rows = self
            .pool
            .slow_rows(query.bind(publishers).bind(label).bind(skip as i64).bind(limit as i64))
            .await?;
        let refusals = rows.iter().map(|row| RefusedPublish {
            at: time(row, "at"),
            publisher: name(row, "publisher"),
            stream: name(row, "stream"),
            labels: row.get("labels"),
            reason: row.get("cause"),
        });
        Ok(refusals.collect())
    }
}

/// A regular expression, since a database's locale may know the letter case of ASCII alone.
fn in_any_case(text: &str) -> String {
    let pattern = |letter: char| {
        let cases = [letter].into_iter().chain(letter.to_lowercase()).chain(letter.to_uppercase());
        format!("[{}]", String::from_iter(cases.map(|letter| format!("\\U{:08x}", u32::from(letter)))))
    };
    text.chars().take(200).map(pattern).collect()
}
