use sqlx::postgres::PgRow;

use super::{Result, Store, TopicId, journal::bind_address, name};
use crate::model::subscription::Address;

impl Store {
    /// Gives an address a row, so that it can have a journal.
    pub async fn reserve_address(&self, topic: TopicId, address: &Address) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO postern.subscriptions (system, type, name, topic_id) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
        );
        self.pool.execute(bind_address(query, topic, address)).await
    }

    /// The subscriptions that exist now: one system's, or everyone's.
    pub async fn subscriptions(&self, system: Option<&str>) -> Result<Vec<Address>> {
        let query = sqlx::query(
            "SELECT s.system, s.type, s.name, t.name AS topic
             FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id
             WHERE s.settings IS NOT NULL AND ($1::text IS NULL OR s.system = $1)
                 ORDER BY s.system, s.type, s.name",
        );
        let rows = self.pool.rows(query.bind(system)).await?;
        Ok(rows.iter().map(address).collect())
    }
}

pub(super) fn address(row: &PgRow) -> Address {
    let [system, message_type, topic] = ["system", "type", "topic"].map(|column| name(row, column));
    Address {
        system,
        message_type: Some(message_type).filter(|name| !name.is_empty()),
        name: name(row, "name"),
        topic,
    }
}
