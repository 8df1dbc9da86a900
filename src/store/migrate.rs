use sqlx::{Connection, Row};

use super::{Error, Result, Store};

const OLDEST_SERVER: i32 = 150_000;

/// A transaction's lock rather than sqlx's session lock, which a pooler would leak. The schema is
/// looked up first because `IF NOT EXISTS` needs the right to create one even when it exists.
const BEGIN: &str = "
    SELECT pg_advisory_xact_lock(1886352128, 0);
    SET LOCAL client_min_messages = warning;
    DO $$ BEGIN
        IF to_regnamespace('postern') IS NULL THEN CREATE SCHEMA postern; END IF;
    END $$";

impl Store {
    /// Brings the `postern` schema up to date. Gateways that start together take turns.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.pool.connect().await?;
        let facts = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding')";
        let facts = sqlx::raw_sql(facts).fetch_one(&mut connection).await?;
        if facts.get::<i32, _>(0) < OLDEST_SERVER {
            return Err(Error::Refused("Postern needs PostgreSQL 15 or later".into()));
        }
        if facts.get::<&str, _>(1) != "UTF8" {
            return Err(Error::Refused("Postern needs a database created with ENCODING 'UTF8'".into()));
        }

        let mut migrator = sqlx::migrate!();
        migrator.set_locking(false);
        migrator.dangerous_set_table_name("postern.migrations");
        let mut transaction = connection.begin().await?;
        sqlx::raw_sql(BEGIN).execute(&mut *transaction).await?;
        let migrated = migrator.run_direct(None, &mut *transaction, false).await;
        migrated.map_err(|error| Error::Refused(format!("migrating failed: {error}").into()))?;
        if self.pool.database.settings.transaction_pooler {
            // The migrator names its statements, and the next client of this server connection would reuse the names.
            transaction.clear_cached_statements().await?;
        }
        transaction.commit().await?;
        Ok(connection.close().await?)
    }
}
