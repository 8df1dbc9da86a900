use std::sync::Arc;

use sqlx::{Row, postgres::PgRow};

use super::{
    base::{Store, Topic, column, optional_time, run},
    error::Result,
};
use crate::model::{Incarnation, Page, Position, Run, Selection, Timestamp, TopicId};

/// The selected messages that lie above a position.
#[derive(Clone, Copy)]
pub struct Unread {
    pub messages: u64,
    /// Where the first is, and when it was accepted.
    pub first: Option<(Position, Timestamp)>,
}

impl Store {
    pub async fn head(&self, topic: Topic) -> Result<Position> {
        let query = topic.query("SELECT last_position FROM postern.head(postern.still($1, $2))");
        Ok(Position(self.pool.row(query).await?.get(0)))
    }

    /// The runs above `after` and the log's head, from one snapshot.
    pub async fn read_log(
        &self,
        topic: Topic,
        selection: &Selection,
        after: Position,
        max_bytes: usize,
    ) -> Result<(Page, Position)> {
        let query = topic.query(
            "SELECT h.last_position AS head, r.*
             FROM postern.head(postern.still($1, $2)) h LEFT JOIN postern.runs_after($1, $3, $4, $5) r ON true",
        );
        let mut rows =
            self.pool.rows(query.bind(selection.to_text()).bind(after.0).bind(max_bytes as i64)).await?;
        let head = Position(rows.first().ok_or(sqlx::Error::RowNotFound)?.get("head"));
        rows.retain(|row| row.get::<Option<i32>, _>("bytes").is_some());
        let runs = runs(&rows)?;
        let is_full = runs.iter().map(|run| run.messages.bytes()).sum::<usize>() >= max_bytes;
        let end = runs.last().filter(|_| is_full).map_or(head, |run| run.last());
        Ok((Page { runs, end }, head))
    }

    /// The runs that hold the first of these positions, as far as they are retained.
    pub async fn runs_at(
        &self,
        topic: Topic,
        positions: &[Position],
        max_bytes: usize,
    ) -> Result<Vec<Arc<Run>>> {
        let query = topic.query("SELECT * FROM postern.runs_at(postern.still($1, $2), $3, $4)");
        runs(
            &self
                .pool
                .rows(query.bind(column(positions, |position| position.0)).bind(max_bytes as i64))
                .await?,
        )
    }

    /// For each topic, selection and position. Every segment that is read stays locked until the end, so ask for few.
    pub async fn unread(
        &self,
        incarnation: Incarnation,
        wanted: &[(TopicId, Selection, Position)],
    ) -> Result<Vec<Unread>> {
        let query = sqlx::query(
            "SELECT u.* FROM unnest($2::int[], $3::text[], $4::bigint[]) WITH ORDINALITY w (topic, type, after, n),
             postern.unread(postern.still(w.topic, $1), w.type, w.after) u ORDER BY w.n",
        );
        let query = query
            .bind(incarnation.0)
            .bind(column(wanted, |each| each.0.0))
            .bind(column(wanted, |each| each.1.to_text()));
        let unread = |row: &PgRow| Unread {
            messages: row.get::<i64, _>("messages") as u64,
            first: row
                .get::<Option<i64>, _>("first_position")
                .map(Position)
                .zip(optional_time(row, "accepted_at")),
        };
        Ok(self.pool.rows(query.bind(column(wanted, |each| each.2.0))).await?.iter().map(unread).collect())
    }

    /// The last position accepted before `moment`, or the floor if that is higher.
    pub async fn position_before(&self, topic: Topic, moment: Timestamp) -> Result<Position> {
        let query = topic.query("SELECT postern.position_before(postern.still($1, $2), $3)");
        Ok(Position(self.pool.row(query.bind(moment.to_utc())).await?.get(0)))
    }
}

fn runs(rows: &[PgRow]) -> Result<Vec<Arc<Run>>> {
    let mut runs = rows.iter().map(|row| run(row).map(Arc::new)).collect::<Result<Vec<_>>>()?;
    runs.sort_by_key(|run| run.first);
    Ok(runs)
}
