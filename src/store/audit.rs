use sqlx::Row;

use super::{
    base::{Store, time},
    error::Result,
};
use crate::model::Timestamp;

const AUDIT_DAYS: i32 = 400;

pub struct AuditEntry {
    pub id: i64,
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    pub subscription: String,
    pub detail: String,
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
}

/// A regular expression, since a database's locale may know the letter case of ASCII alone.
fn in_any_case(text: &str) -> String {
    let pattern = |letter: char| {
        let cases = [letter].into_iter().chain(letter.to_lowercase()).chain(letter.to_uppercase());
        format!("[{}]", String::from_iter(cases.map(|letter| format!("\\U{:08x}", u32::from(letter)))))
    };
    text.chars().take(200).map(pattern).collect()
}
