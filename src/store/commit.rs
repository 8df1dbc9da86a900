//! A commit as one statement: `postern.commit`, and beside it a call for each thing that only some commits need.

use sqlx::{
    Encode, Postgres, QueryBuilder, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo},
};

use super::{
    base::column,
    proposal::{Commit, EntryProposal, LogProposal, NewRun},
};
use crate::model::{
    Name, Packed,
    journal::{Effects, Order, Source},
};

/// From this size on, runs are written before their topic is locked, and only given their place under the lock.
const STAGED_BYTES: usize = 512 * 1024;

/// They are sent once, for the check and for remembering them.
const KEYS: &str = "key_topics, keys, fingerprints, key_ids, are_fences, key_seconds";

type Statement = QueryBuilder<Postgres>;

/// Appends `start`, then each value as a parameter after a comma, and a closing parenthesis.
macro_rules! call {
    ($statement:expr, $start:expr $(, $value:expr)* $(,)?) => {{
        $statement.push($start);
        $($statement.push(",").push_bind($value);)*
        $statement.push(")");
    }};
}

/// One column of all runs, end to end, written straight into the statement.
struct Joined<'a>(Vec<&'a str>);

impl Type<Postgres> for Joined<'_> {
    fn type_info() -> PgTypeInfo {
        <[u8] as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Joined<'_> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        self.0.iter().for_each(|part| buffer.extend_from_slice(part.as_bytes()));
        Ok(IsNull::No)
    }

    fn size_hint(&self) -> usize {
        self.0.iter().map(|part| part.len()).sum()
    }
}

impl Commit {
    pub(super) fn statement(&self) -> Statement {
        let mut statement =
            Statement::new(if self.needs_checks() { "SELECT c.*, v.*" } else { "SELECT v.*" });
        self.add_log_effects(&mut statement);
        self.entries.iter().for_each(|proposal| self.add_effects(&mut statement, proposal));
        statement.push(" FROM (SELECT ").push_bind(self.incarnation.0).push(" AS incarnation) i, ");
        if self.needs_checks() {
            self.add_checks(&mut statement);
            self.add_commit(&mut statement, ", postern.commit(incarnation, c.refused");
        } else {
            self.add_commit(&mut statement, "postern.commit(incarnation, NULL");
        }
        statement.push(" v");
        statement
    }

    /// The topic of each of the logs' items, and those items.
    fn by_topic<'a, Item>(&'a self, of: impl Fn(&'a LogProposal) -> &'a [Item]) -> (Vec<i32>, Vec<&'a Item>) {
        self.logs.iter().flat_map(|log| of(log).iter().map(|item| (log.topic.0, item))).unzip()
    }

    fn add_commit(&self, statement: &mut Statement, start: &str) {
        let (logs, entries, (_, runs)) = (&self.logs, &self.entries, self.by_topic(|log| &log.runs));
        let [envelopes, bodies] = [0, 1].map(|index| column(&runs, |run| run.messages.columns()[index]));
        let log_number = |topic| logs.iter().position(|log| log.topic == topic).map(|index| index as i32 + 1);
        call!(
            statement,
            start,
            logs.len() == 1
                && !self.needs_checks()
                && bodies.iter().map(|text| text.len()).sum::<usize>() >= STAGED_BYTES,
            column(logs, |log| log.topic.0),
            column(logs, |log| log.known_head.0),
            column(logs, |log| log.expected_link),
            column(logs, |log| log.nonce),
            ends(logs, |log| log.runs.len()),
            column(self.by_topic(|log| &log.keyed_by).1, |publisher| &**publisher),
            column(&runs, |run| &*run.message_type),
            ends(&runs, |run| run.messages.len()),
            logs.iter().flat_map(|log| type_ends(&log.runs)).collect::<Vec<_>>(),
            column(&runs, |run| run.count_before),
            ends(&envelopes, |text| text.len()),
            ends(&bodies, |text| text.len()),
            Joined(envelopes),
            Joined(bodies),
            column(entries, |each| each.subscription.0),
            column(entries, |each| each.is_chained),
            column(entries, |each| each.rests_on.and_then(log_number)),
            column(entries, |each| each.entry.previous.0),
            column(entries, |each| each.entry.number),
            column(entries, |each| each.entry.id.0),
            column(entries, |each| each.entry.body.as_deref()),
            column(entries, |each| each.entry.replaces_from),
        );
    }

    fn add_checks(&self, statement: &mut Statement) {
        let (key_topics, keys) = self.by_topic(|log| &log.keys);
        call!(
            statement,
            "(SELECT true",
            key_topics,
            column(&keys, |key| key.key),
            column(&keys, |key| &*key.fingerprint),
            column(&keys, |key| &*key.ids),
            column(&keys, |key| key.is_fence),
            i64::from(self.key_seconds),
        );
        statement.push(format_args!(" k (_, {KEYS}), postern.check_runs(incarnation, "));
        statement.push_bind(column(&self.logs, |log| log.topic.0));
        let (due_topics, due) = self.by_topic(|log| &log.due);
        call!(
            statement,
            format_args!(", {KEYS}"),
            due_topics,
            // After a restore, the same place and id may be another row.
            column(&due, |row| (row.incarnation == self.incarnation).then_some(row.id)),
            column(&due, |row| &*row.place),
        );
        statement.push(" c");
    }

    fn add_log_effects(&self, statement: &mut Statement) {
        if self.logs.iter().any(|log| !log.keys.is_empty()) {
            statement.push(format_args!(", postern.remember_keys(landed, are_added, {KEYS})"));
        }
        let (topics, runs) = self.by_topic(|log| &log.scheduled);
        if !runs.is_empty() {
            let keyed_by =
                |messages: &Packed| messages.has_keys().then(|| messages.get(0).publisher.to_owned());
            call!(
                statement,
                ", postern.schedule(landed",
                topics,
                column(&runs, |run| run.messages.len() as i32),
                column(&runs, |run| run.deliver_at.to_utc()),
                column(&runs, |run| &*run.message_type),
                column(&runs, |run| keyed_by(&run.messages)),
                column(&runs, |run| run.messages.columns()[0].as_bytes()),
                column(&runs, |run| run.messages.columns()[1].as_bytes()),
            );
        }
        let (topics, due) = self.by_topic(|log| &log.due);
        if !due.is_empty() {
            call!(statement, ", postern.unschedule(landed", topics, column(due, |row| &*row.place));
        }
    }

    fn add_effects(&self, statement: &mut Statement, proposal: &EntryProposal) {
        let Effects { buried, settled_redriven, withdrawn, orders } = &proposal.entry.effects;
        let start = |statement: &mut Statement, function: &str| {
            statement.push(", postern.").push(function).push("(appended[array_position(appended, ");
            statement.push_bind(proposal.subscription.0);
            ")]"
        };
        if !buried.is_empty() {
            let start = start(statement, "bury");
            call!(
                statement,
                start,
                column(buried, |each| each.span.first.source == Source::Redriven),
                column(buried, |each| each.span.first.position.0),
                column(buried, |each| each.span.last().0),
                column(buried, |each| each.lock.map(|lock| lock.0)),
                column(buried, |each| each.epoch),
                column(buried, |each| each.deliveries as i32),
                column(buried, |each| each.reason.name()),
                column(buried, |each| each.detail.as_deref()),
            );
        }
        if !settled_redriven.is_empty() || !withdrawn.is_empty() {
            let (start, firsts) =
                (start(statement, "forget"), column(settled_redriven, |span| span.first.position.0));
            call!(
                statement,
                start,
                firsts,
                column(settled_redriven, |span| span.last().0),
                column(withdrawn, |id| id.0)
            );
        }
        for order in orders {
            let start = start(statement, function_for(order));
            match order {
                Order::Restart(cursor, before) => {
                    call!(statement, start, cursor.0, before.settled_through.0, before.read_through.0)
                }
                Order::Configure(settings, before) => {
                    call!(
                        statement,
                        start,
                        serde_json::json!(settings).to_string(),
                        self.subscriptions_per_system as i64,
                        before.settled_through.0,
                        before.read_through.0
                    )
                }
                Order::Remove { has_expired: true } => call!(statement, start, "subscription.expired"),
                Order::Remove { has_expired: false } => call!(statement, start, "subscription.removed"),
                Order::Redrive { ids, after } => {
                    call!(
                        statement,
                        start,
                        column(ids, |ids| ids.start().0),
                        column(ids, |ids| ids.end().0),
                        after.0
                    )
                }
                Order::Resend { position, number } => call!(statement, start, position.0, number.0),
            }
        }
    }
}

fn function_for(order: &Order) -> &'static str {
    match order {
        Order::Restart(..) => "restart",
        Order::Configure(..) => "configure",
        Order::Remove { .. } => "remove",
        Order::Redrive { .. } => "redrive",
        Order::Resend { .. } => "resend",
    }
}

/// The running total of `size` at the end of each item.
fn ends<Item>(items: &[Item], size: impl Fn(&Item) -> usize) -> Vec<i32> {
    let mut total = 0;
    column(items, |item| {
        total += size(item) as i32;
        total
    })
}

/// The same for the messages of each run's own type.
fn type_ends(runs: &[NewRun]) -> Vec<i32> {
    let mut by_type = foldhash::HashMap::<&Name, i32>::default();
    column(runs, |run| {
        let total = by_type.entry(&run.message_type).or_default();
        *total += run.messages.len() as i32;
        *total
    })
}
