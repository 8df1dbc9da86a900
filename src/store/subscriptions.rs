use sqlx::{Row, postgres::PgRow};

use super::{
    base::{Store, Topic, address, bind_address, optional_time, time},
    error::Result,
    push::health,
};
use crate::model::{Position, SubscriptionId, Timestamp, push::Health, subscription::Address};

/// Enough of an entry for the summary that it starts with.
const SUMMARY_BYTES: i32 = 128;

/// What is known of a subscription without loading its journal.
pub struct Listed {
    pub id: SubscriptionId,
    pub address: Address,
    /// `None` while nobody is subscribed.
    pub settings: Option<serde_json::Value>,
    pub changed_at: Timestamp,
    pub is_suspect: bool,
    pub kept_through: Position,
    /// The start of its last entry.
    pub summary: Vec<u8>,
}

/// Which subscriptions to list.
#[derive(Clone, Copy)]
pub enum Listing<'a> {
    /// Also if nobody is subscribed there.
    At(&'a Address),
    Of(&'a [&'a str]),
    All,
}

pub struct Tallies {
    pub dead_letters: u64,
    pub dead_lettered: u64,
    /// Redriven, and not settled yet.
    pub redriven: u64,
    pub oldest_redrive: Option<Timestamp>,
    pub health: Health,
    /// Why, if every live gateway has declined to push it.
    pub declined: Option<String>,
}

impl Store {
    /// Gives an address a row, so that it can have a journal, unless its system has `most` subscriptions.
    pub async fn reserve_address(&self, topic: Topic, address: &Address, most: usize) -> Result<()> {
        let query = topic.query("SELECT postern.reserve_address(postern.still($1, $2), $3, $4, $5, $6)");
        self.pool.execute(bind_address(query, address).bind(most as i64)).await
    }

    pub async fn subscriptions(&self, listing: Listing<'_>) -> Result<Vec<Listed>> {
        macro_rules! listing {
            ($condition:literal) => {
                sqlx::query(concat!(
                    "SELECT s.*, t.name AS topic, (SELECT substr(body, 1, $1) FROM postern.journal
                         WHERE subscription_id = s.id ORDER BY number DESC LIMIT 1) AS summary
                     FROM postern.subscriptions s JOIN postern.topics t ON t.id = s.topic_id WHERE ",
                    $condition,
                    " ORDER BY s.system, s.type, s.name"
                ))
                .bind(SUMMARY_BYTES)
            };
        }
        let query = match listing {
            Listing::At(at) => {
                bind_address(listing!("(s.system, s.type, s.name, t.name) = ($2, $3, $4, $5)"), at)
                    .bind(&*at.topic)
            }
            Listing::Of(systems) => listing!("s.settings IS NOT NULL AND s.system = ANY ($2)").bind(systems),
            Listing::All => listing!("s.settings IS NOT NULL"),
        };
        let listed = |row: &PgRow| Listed {
            id: SubscriptionId(row.get("id")),
            address: address(row),
            settings: row.get("settings"),
            changed_at: time(row, "changed_at"),
            is_suspect: row.get("is_suspect"),
            kept_through: Position(row.get("kept_through")),
            summary: row.get::<Option<_>, _>("summary").unwrap_or_default(),
        };
        Ok(self.pool.rows(query).await?.iter().map(listed).collect())
    }

    /// In the order asked.
    pub async fn tallies(&self, subscriptions: &[SubscriptionId]) -> Result<Vec<Tallies>> {
        let query = sqlx::query(
            "SELECT d.*, (SELECT health FROM postern.push_endpoints WHERE subscription_id = s.id),
                 (SELECT coalesce(sum(count), 0)::bigint FROM (SELECT count FROM postern.told WHERE subscription_id = s.id
                     UNION ALL SELECT count FROM postern.untold WHERE subscription_id = s.id) both_parts) AS dead_lettered,
                 (SELECT min(declined ->> s.id::text) FROM postern.live_gateways() HAVING bool_and(declined ? s.id::text)) AS declined
             FROM unnest($1::int[]) WITH ORDINALITY s (id, n), LATERAL (
                 SELECT coalesce(sum(size), 0) AS letters, coalesce(sum(size) FILTER (WHERE redriven_at IS NOT NULL), 0) AS redriven,
                     min(redriven_at) AS oldest
                 FROM postern.dead_letters WHERE subscription_id = s.id) d ORDER BY s.n",
        );
        let tallies = |row: &PgRow| {
            let [letters, redriven, dead_lettered] =
                ["letters", "redriven", "dead_lettered"].map(|column| row.get::<i64, _>(column) as u64);

            Tallies {
                dead_letters: letters - redriven,
                dead_lettered,
                redriven,
                oldest_redrive: optional_time(row, "oldest"),
                health: health(row),
                declined: row.get("declined"),
            }
        };
        let ids: Vec<_> = subscriptions.iter().map(|id| id.0).collect();
        Ok(self.pool.rows(query.bind(ids)).await?.iter().map(tallies).collect())
    }

    /// Has listings look into the journal, or stop doing so.
    pub async fn set_suspect(&self, subscription: SubscriptionId, is_suspect: bool) -> Result<()> {
        let query = sqlx::query(
            "UPDATE postern.subscriptions SET is_suspect = $2 WHERE id = $1 AND is_suspect <> $2",
        );
        self.pool.execute(query.bind(subscription.0).bind(is_suspect)).await
    }
}
