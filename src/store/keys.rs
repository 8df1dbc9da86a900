//! The keys that make a repeat store nothing. A commit checks and adds them.

use sqlx::Row;

use super::{base::Store, error::Result};

impl Store {
    /// Whether one of these keys is remembered.
    pub async fn remembers(&self, keys: Vec<Vec<u8>>) -> Result<bool> {
        let query = sqlx::query(
            "SELECT EXISTS (SELECT FROM postern.publish_keys WHERE key = ANY ($1) AND expires_at > now())",
        );
        Ok(self.pool.row(query.bind(keys)).await?.get(0))
    }
}
