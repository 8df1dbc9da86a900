//! The last publishes that were refused.

use serde::Serialize;
use sqlx::Row;
use utoipa::ToSchema;

use super::{
    base::{Store, name, time},
    error::Result,
};
use crate::model::{Incarnation, Name, Timestamp};

const KEPT_REFUSALS: i64 = 1000;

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
