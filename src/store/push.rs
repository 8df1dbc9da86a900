use std::{collections::HashMap, num::NonZeroU32};

use sqlx::{Row, types::Json};

use super::{
    base::{Store, address},
    error::Result,
};
use crate::model::{
    SubscriptionId,
    push::Health,
    subscription::{Address, Settings},
};

pub struct Pushed {
    pub id: SubscriptionId,
    pub address: Address,
    /// `None` if this build cannot read them.
    pub settings: Option<Settings>,
}

/// The push subscriptions that a gateway cannot serve, each with the reason.
pub type Declined = HashMap<SubscriptionId, String>;

pub struct Endpoint {
    pub consented: bool,
    pub validation_id: String,
    pub health: Health,
    pub allowed_per_minute: Option<NonZeroU32>,
}

impl Store {
    pub async fn push_subscriptions(&self) -> Result<Vec<Pushed>> {
        let query = sqlx::query(
            "SELECT s.id, s.system, s.type, s.name, t.name AS topic, s.settings
             FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id WHERE s.pushed",
        );
        let pushed = |row: &sqlx::postgres::PgRow| Pushed {
            id: SubscriptionId(row.get("id")),
            address: address(row),
            settings: row.try_get::<Json<_>, _>("settings").ok().map(|settings| settings.0),
        };
        Ok(self.pool.rows(query).await?.iter().map(pushed).collect())
    }

    /// Says that this gateway is alive, and returns the others that are.
    pub async fn other_gateways(&self, gateway: i64, declined: &Declined) -> Result<Vec<(i64, Declined)>> {
        let query = sqlx::query(
            "WITH seen AS (INSERT INTO postern.gateways VALUES ($1, now(), $2)
                           ON CONFLICT (id) DO UPDATE SET seen_at = now(), declined = $2),
                  gone AS (DELETE FROM postern.gateways WHERE id IN (
                      SELECT id FROM postern.gateways
                      WHERE id <> $1 AND seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED))
             SELECT id, declined FROM postern.live_gateways() WHERE id <> $1",
        );
        let rows = self.pool.rows(query.bind(gateway).bind(Json(declined))).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get::<Json<_>, _>(1).0)).collect())
    }

    pub async fn retire_gateway(&self, gateway: i64) -> Result<()> {
        self.pool.execute(sqlx::query("DELETE FROM postern.gateways WHERE id = $1").bind(gateway)).await
    }

    /// A new destination starts afresh: without consent, and with a validation id that the old one never saw.
    pub async fn endpoint(&self, subscription: SubscriptionId, destination: &[u8]) -> Result<Endpoint> {
        let query = sqlx::query(
            "WITH new AS (
                 INSERT INTO postern.push_endpoints AS e (subscription_id, destination) VALUES ($1, $2)
                 ON CONFLICT (subscription_id) DO UPDATE SET destination = $2, consented = DEFAULT,
                     validation_id = DEFAULT, health = DEFAULT, allowed_per_minute = DEFAULT
                 WHERE e.destination <> $2 RETURNING *)
             SELECT consented, validation_id::text, health, allowed_per_minute FROM (
                 SELECT * FROM new UNION ALL
                 SELECT * FROM postern.push_endpoints WHERE subscription_id = $1 AND destination = $2) e",
        );
        let row = self.pool.row(query.bind(subscription.0).bind(destination)).await?;
        Ok(Endpoint {
            consented: row.get(0),
            validation_id: row.get(1),
            health: health(&row),
            allowed_per_minute: row.get::<Option<i32>, _>(3).and_then(|rate| NonZeroU32::new(rate as u32)),
        })
    }

    pub async fn open_validation(&self, validation_id: &str, seconds: u32) -> Result<()> {
        let query = sqlx::query(
            "UPDATE postern.push_endpoints SET validate_until = now() + make_interval(secs => $2)
             WHERE validation_id = $1::uuid",
        );
        self.pool.execute(query.bind(validation_id).bind(f64::from(seconds))).await
    }

    /// Records consent, and returns whether the id was open for it.
    pub async fn validate(&self, validation_id: &str, allowed_per_minute: Option<i32>) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE postern.push_endpoints SET consented = true, allowed_per_minute = coalesce($2, allowed_per_minute)
             WHERE validation_id = $1::uuid AND (consented OR validate_until > now()) RETURNING 1",
        );
        Ok(!self.pool.rows(query.bind(validation_id).bind(allowed_per_minute)).await?.is_empty())
    }

    pub async fn save_push_health(&self, subscription: SubscriptionId, health: &Health) -> Result<()> {
        let query =
            sqlx::query("UPDATE postern.push_endpoints SET health = $2::json WHERE subscription_id = $1");
        self.pool.execute(query.bind(subscription.0).bind(serde_json::json!(health).to_string())).await
    }
}

pub(super) fn health(row: &sqlx::postgres::PgRow) -> Health {
    row.try_get::<Json<_>, _>("health").map(|health| health.0).unwrap_or_default()
}
