use sqlx::{Row, types::Json};

use super::{Result, Store, SubscriptionId, subscriptions::address};
use crate::model::{
    dead_letter::DeadLetterId,
    push::Health,
    subscription::{Address, Settings},
};

const GATEWAY_SILENCE_SECONDS: f64 = 4.0;

pub struct Pushed {
    pub id: SubscriptionId,
    pub address: Address,
    pub settings: Settings,
}

pub struct Endpoint {
    pub consented: bool,
    pub validation_id: String,
    pub health: Health,
    pub exported_through: DeadLetterId,
}

impl Store {
    pub async fn push_subscriptions(&self) -> Result<Vec<Pushed>> {
        let query = sqlx::query(
            "SELECT s.id, s.system, s.type, s.name, t.name AS topic, s.settings
             FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id WHERE s.pushed",
        );
        let pushed = |row| {
            Ok(Pushed {
                id: Row::get(row, "id"),
                address: address(row),
                settings: Row::try_get::<Json<_>, _>(row, "settings")?.0,
            })
        };
        self.pool.rows(query).await?.iter().map(pushed).collect()
    }

    /// Says that this gateway is alive, and returns the others that are.
    pub async fn other_gateways(&self, gateway: i64) -> Result<Vec<i64>> {
        let query = sqlx::query(
            "WITH seen AS (INSERT INTO postern.gateways VALUES ($1, now())
             ON CONFLICT (id) DO UPDATE SET seen_at = now()),
                  gone AS (DELETE FROM postern.gateways WHERE id IN (
                      SELECT id FROM postern.gateways
                          WHERE id <> $1 AND seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED))
             SELECT id FROM postern.gateways WHERE id <> $1 AND seen_at > now() - make_interval(secs => $2)",
        );
        Ok(self
            .pool
            .rows(query.bind(gateway).bind(GATEWAY_SILENCE_SECONDS))
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    pub async fn retire_gateway(&self, gateway: i64) -> Result<()> {
        self.pool.execute(sqlx::query("DELETE FROM postern.gateways WHERE id = $1").bind(gateway)).await
    }

    /// A new destination starts without consent, and with a validation id that the old one never saw.
    pub async fn endpoint(&self, subscription: SubscriptionId, destination: &[u8]) -> Result<Endpoint> {
        let query = sqlx::query(
            "INSERT INTO postern.push_endpoints AS e (subscription_id, destination) VALUES ($1, $2)
             ON CONFLICT (subscription_id) DO UPDATE SET destination = $2, consented = e.consented
                 AND e.destination = $2,
                 validation_id = CASE WHEN e.destination = $2 THEN e.validation_id ELSE excluded.validation_id END
             RETURNING consented, validation_id::text, health, exported_through",
        );
        let row = self.pool.row(query.bind(subscription).bind(destination)).await?;
        let health = row.try_get::<Json<_>, _>(2).map(|health| health.0).unwrap_or_default();
        Ok(Endpoint {
            consented: row.get(0),
            validation_id: row.get(1),
            health,
            exported_through: row.get(3),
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
    pub async fn validate(&self, validation_id: &str) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE postern.push_endpoints SET consented = true
             WHERE validation_id = $1::uuid AND (consented OR validate_until > now()) RETURNING 1",
        );
        Ok(!self.pool.rows(query.bind(validation_id)).await?.is_empty())
    }

    pub async fn save_push_health(&self, subscription: SubscriptionId, health: &Health) -> Result<()> {
        let query =
            sqlx::query("UPDATE postern.push_endpoints SET health = $2::json WHERE subscription_id = $1");
        self.pool.execute(query.bind(subscription).bind(serde_json::json!(health).to_string())).await
    }

    pub async fn push_health(&self, subscription: SubscriptionId) -> Result<Health> {
        let rows = self
            .pool
            .rows(
                sqlx::query("SELECT health FROM postern.push_endpoints WHERE subscription_id = $1")
                    .bind(subscription),
            )
            .await?;
        Ok(rows
            .first()
            .and_then(|row| row.try_get::<Json<_>, _>(0).ok())
            .map(|health| health.0)
            .unwrap_or_default())
    }

    pub async fn save_exported(&self, subscription: SubscriptionId, through: DeadLetterId) -> Result<()> {
        let query =
            sqlx::query("UPDATE postern.push_endpoints SET exported_through = $2 WHERE subscription_id = $1");
        self.pool.execute(query.bind(subscription).bind(through)).await
    }
}
