//! The contracts in force, and their history.

use sqlx::{Row, postgres::PgRow};

use super::{
    base::{Store, column, name, optional_time, time},
    error::Result,
};
use crate::model::{Incarnation, Name, Timestamp};

/// One line of a type's history.
#[derive(Clone)]
pub struct ContractVersion {
    pub message_type: Name,
    pub version: i32,
    /// `added`, `changed` or `removed`.
    pub change: String,
    pub revision: i64,
    pub digest: Vec<u8>,
    pub deprecated_at: Option<Timestamp>,
    pub adopted_at: Timestamp,
}

pub struct NewContract<'a> {
    pub message_type: &'a str,
    pub version: i32,
    pub revision: u32,
    pub digest: &'a [u8],
    /// `None` removes the type.
    pub schema: Option<String>,
    pub is_deprecated: bool,
}

/// Changes whenever the history does.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct HistoryMark(i64, Option<Timestamp>);

impl ContractVersion {
    pub fn is_removal(&self) -> bool {
        self.change == "removed"
    }

    fn of(row: &PgRow) -> Self {
        Self {
            message_type: name(row, "type"),
            version: row.get("version"),
            change: row.get("change"),
            revision: row.get("revision"),
            digest: row.get("digest"),
            deprecated_at: optional_time(row, "deprecated_at"),
            adopted_at: time(row, "adopted_at"),
        }
    }
}

impl Store {
    pub async fn history_mark(&self) -> Result<HistoryMark> {
        let row =
            self.pool.row(sqlx::query("SELECT count(*), max(adopted_at) FROM postern.contracts WHERE postern.be_restored('postern.contracts')")).await?;
        Ok(HistoryMark(row.get("count"), optional_time(&row, "max")))
    }

    /// Each type's last version.
    pub async fn latest_contracts(&self) -> Result<Vec<ContractVersion>> {
        let query = sqlx::query(
            "SELECT DISTINCT ON (type) type, version, change, revision, digest, deprecated_at, adopted_at
             FROM postern.contracts WHERE postern.be_restored('postern.contracts') ORDER BY type DESC, version DESC",
        );
        Ok(self.pool.rows(query).await?.iter().map(ContractVersion::of).collect())
    }

    /// The newest first.
    pub async fn contract_history(&self, message_type: &str) -> Result<Vec<ContractVersion>> {
        let query = sqlx::query(
            "SELECT type, version, change, revision, digest, deprecated_at, adopted_at
             FROM postern.contracts WHERE type = $1 ORDER BY version DESC LIMIT 1000",
        );
        Ok(self.pool.rows(query.bind(message_type)).await?.iter().map(ContractVersion::of).collect())
    }

    pub async fn contract_schema(&self, version: &ContractVersion) -> Result<String> {
        let query =
            sqlx::query("SELECT schema FROM postern.contracts WHERE (type, version, digest) = ($1, $2, $3)");
        Ok(self
            .pool
            .row(query.bind(&*version.message_type).bind(version.version).bind(&version.digest))
            .await?
            .get(0))
    }

    /// Each is left out if its version is taken. They must be sorted by type, or two gateways could deadlock.
    pub async fn record_contracts(
        &self,
        incarnation: Incarnation,
        contracts: &[NewContract<'_>],
        announces: bool,
    ) -> Result<()> {
        let query = sqlx::query(
            "SELECT postern.record_contract(type, postern.still(version, $1), revision, digest, schema, is_deprecated, $2)
             FROM unnest($3::text[], $4::int[], $5::bigint[], $6::bytea[], $7::text[], $8::boolean[])
                 new (type, version, revision, digest, schema, is_deprecated)",
        );
        let query = query
            .bind(incarnation.0)
            .bind(announces)
            .bind(column(contracts, |new| new.message_type))
            .bind(column(contracts, |new| new.version))
            .bind(column(contracts, |new| i64::from(new.revision)))
            .bind(column(contracts, |new| new.digest))
            .bind(column(contracts, |new| new.schema.as_deref()))
            .bind(column(contracts, |new| new.is_deprecated));
        self.pool.execute(query).await
    }

    /// Adds these types to those whose file a gateway lacks. Returns all that were there before, and since when.
    pub async fn missing_files(&self, lacked: &[&str]) -> Result<Vec<(Name, Timestamp)>> {
        let query = sqlx::query(
            "WITH added AS (INSERT INTO postern.missing_files SELECT unnest($1::text[]) ON CONFLICT (type) DO NOTHING)
             SELECT * FROM postern.missing_files",
        );
        Ok(self
            .pool
            .rows(query.bind(lacked))
            .await?
            .iter()
            .map(|row| (name(row, "type"), time(row, "since")))
            .collect())
    }

    pub async fn clear_missing_files(&self, types: &[&str]) -> Result<()> {
        self.pool
            .execute(sqlx::query("DELETE FROM postern.missing_files WHERE type = ANY ($1)").bind(types))
            .await
    }
}
