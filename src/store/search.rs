//! Finding retained messages. A search scans the envelopes, because an index would cost every publish.

use sqlx::Row;

use super::{Result, Store, SubscriptionId, TopicId};
use crate::model::{Position, dead_letter::DeadLetterId};

impl Store {
    /// The newest messages with this id, tracking id or subject, among those of `types` or of all.
    pub async fn find(
        &self,
        topic: TopicId,
        types: Option<&[&str]>,
        label: &str,
        limit: usize,
    ) -> Result<Vec<Position>> {
        // The first test rules out nearly every row in one pass; the rest make the match exact.
        let query = sqlx::query(
            "SELECT m.position FROM (
                 SELECT first_position, envelopes FROM (
                     SELECT first_position, envelopes FROM postern.log
                     WHERE segment_id = ANY (ARRAY(SELECT id FROM postern.segments WHERE topic_id = $1))
                       AND ($2::text[] IS NULL OR type = ANY ($2))
                       AND CASE WHEN strpos(envelopes, $3) = 0 THEN false ELSE
                           strpos(chr(10) || envelopes, chr(10) || $4 || chr(9))
                           + strpos(envelopes, $5) + strpos(envelopes, $6) > 0 END
                     OFFSET 0) l
                 ORDER BY first_position DESC LIMIT $7) l, postern.unpack(l.first_position, l.envelopes, '') m
             WHERE m.id = $4 OR strpos(m.attributes, $5) + strpos(m.attributes, $6) > 0
             ORDER BY m.position DESC LIMIT $7",
        );
        let longest_plain = label.split(['"', '\\']).max_by_key(|part| part.len()).unwrap_or_default();
        let member = |name: &str| format!("\"{name}\":{}", serde_json::Value::from(label));
        let query = query
            .bind(topic)
            .bind(types)
            .bind(longest_plain)
            .bind(label)
            .bind(member("subject"))
            .bind(member("clienttrackingid"));
        Ok(self.pool.slow_rows(query.bind(limit as i64)).await?.iter().map(|row| row.get(0)).collect())
    }

    /// The positions below `before` of a type's messages, or of all, the newest first.
    pub async fn positions_before(
        &self,
        topic: TopicId,
        only_type: Option<&str>,
        before: Position,
        limit: usize,
    ) -> Result<Vec<Position>> {
        let statement = if only_type.is_some() {
            "SELECT p FROM postern.segments s, LATERAL (
                 (SELECT first_position, last_position FROM postern.log
                     WHERE segment_id = s.id AND type = $2 AND last_position < $3
                  ORDER BY type DESC, last_position DESC LIMIT $4)
                 UNION ALL (SELECT first_position, last_position FROM postern.log
                     WHERE segment_id = s.id AND type = $2 AND last_position >= $3
                  ORDER BY type, last_position LIMIT 1)) l,
             generate_series(greatest(l.first_position, least(l.last_position, $3 - 1) - $4), least(l.last_position, $3 - 1)) p
             WHERE s.topic_id = $1 ORDER BY p DESC LIMIT $4"
        } else {
            "SELECT generate_series(least($3 - 1, h.last_position), greatest(t.floor + 1, least($3, h.last_position + 1) - $4), -1)
             FROM postern.head($1) h, postern.topics t WHERE t.id = $1 AND $2::text IS NULL"
        };
        let query = sqlx::query(statement).bind(topic).bind(only_type).bind(before).bind(limit as i64);
        Ok(self.pool.slow_rows(query).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Whether the message is a dead letter of this subscription, and if so whether it has been redriven.
    pub async fn is_redriven(
        &self,
        topic: TopicId,
        position: Position,
        subscription: SubscriptionId,
    ) -> Result<Option<bool>> {
        let query = sqlx::query(
            "SELECT bool_or(redriven) FROM postern.dead_letters
             WHERE (topic_id, position, subscription_id) = ($1, $2, $3)",
        );
        Ok(self.pool.row(query.bind(topic).bind(position).bind(subscription)).await?.get(0))
    }

    /// Makes a dead letter of a retained message, for the sole purpose of redriving it.
    pub async fn add_dead_letter(
        &self,
        topic: TopicId,
        position: Position,
        subscription: SubscriptionId,
    ) -> Result<DeadLetterId> {
        self.keep_messages(topic, &[position]).await?;
        let query = sqlx::query(
            "INSERT INTO postern.dead_letters (topic_id, position, subscription_id, dead_at, epoch, delivery_count, reason, detail)
             VALUES ($1, $2, $3, now(), 0, 0, 'rejected', 'To be sent again on request.') RETURNING id",
        );
        Ok(self.pool.row(query.bind(topic).bind(position).bind(subscription)).await?.get(0))
    }
}
