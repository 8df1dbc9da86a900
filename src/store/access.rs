use sqlx::{Row, postgres::PgRow};

use super::{
    base::{Store, name, optional_time, time},
    error::Result,
    statements::Query,
};
use crate::model::{
    Timestamp,
    access::{AccessRequest, AccessState, Decision},
};

/// Every part that is given must match.
#[derive(Default)]
pub struct Requests<'a> {
    pub id: Option<i64>,
    /// Those by one of these systems, or for one of these types.
    pub concerning: Option<(Vec<&'a str>, Vec<&'a str>)>,
    pub only_in_force: bool,
}

impl Requests<'_> {
    pub fn in_force() -> Self {
        Self { only_in_force: true, ..Self::default() }
    }
}

impl Store {
    /// `None` if one is open.
    pub async fn request_access(
        &self,
        system: &str,
        message_type: &str,
        (reason, personal): (&str, bool),
        owner: &str,
    ) -> Result<Option<AccessRequest>> {
        let query = sqlx::query("SELECT *, now() FROM postern.request_access($1, $2, $3, $4, $5)");
        Ok(self
            .requests(query.bind(system).bind(message_type).bind(reason).bind(personal).bind(owner))
            .await?
            .pop())
    }

    /// `None` if it is not in the state that the decision needs.
    pub async fn decide_access(
        &self,
        id: i64,
        decision: Decision,
        owner: &str,
    ) -> Result<Option<AccessRequest>> {
        let ([before, after], until) =
            (decision.step(), if let Decision::Approve(until) = decision { until } else { None });
        let query = sqlx::query("SELECT *, now() FROM postern.decide_access($1, $2, $3, $4, $5)").bind(id);
        Ok(self
            .requests(
                query.bind(before.name()).bind(after.name()).bind(until.map(Timestamp::to_utc)).bind(owner),
            )
            .await?
            .pop())
    }

    /// The newest first.
    pub async fn access_requests(
        &self,
        Requests { id, concerning, only_in_force }: Requests<'_>,
    ) -> Result<Vec<AccessRequest>> {
        let query = sqlx::query(
            "SELECT *, now() FROM postern.access_requests WHERE ($1::bigint IS NULL OR id = $1)
             AND ($2::text[] IS NULL OR system = ANY ($2) OR type = ANY ($3))
             AND (NOT $4 OR state = 'approved' AND (expires_at > now()) IS NOT FALSE) ORDER BY id DESC",
        );
        let (systems, types) = concerning.unzip();
        self.requests(query.bind(id).bind(systems).bind(types).bind(only_in_force)).await
    }

    async fn requests(&self, query: Query<'static>) -> Result<Vec<AccessRequest>> {
        Ok(self.pool.rows(query).await?.iter().map(request).collect())
    }
}

fn request(row: &PgRow) -> AccessRequest {
    let expires_at = optional_time(row, "expires_at");
    let state = serde_json::from_value(row.get::<&str, _>("state").into()).unwrap_or(AccessState::Revoked);
    AccessRequest {
        id: row.get::<i64, _>("id").to_string(),
        system: name(row, "system"),
        message_type: name(row, "type"),
        reason: row.get("reason"),
        personal: row.get("personal"),
        state: if expires_at.is_some_and(|at| at <= time(row, "now")) { AccessState::Expired } else { state },
        requested_at: time(row, "requested_at"),
        decided_at: optional_time(row, "decided_at"),
        expires_at,
    }
}
