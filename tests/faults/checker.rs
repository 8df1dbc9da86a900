//! What the clients saw, and the guarantees that it must satisfy. Times are milliseconds on one clock.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
};

pub const LOCK_MILLISECONDS: u32 = 3000;
/// A gateway's idea of the database's time trails it by a round trip, which shortens a lock as much.
const CLOCK_TOLERANCE: u32 = 250;
/// A push may be on its way for as long as a gateway is frozen, or its connections are silent.
const PUSH_TOLERANCE: u32 = 5000;
pub const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    Failed,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Published {
    pub outcome: Outcome,
    /// Messages of one key are published one after another, in order of their numbers.
    pub key: Option<u32>,
    /// Of its first attempt, and its last.
    pub sent_at: u32,
    pub answered_at: u32,
    /// 0 unless it is scheduled.
    pub due_at: u32,
    pub message_type: &'static str,
    pub erasure: Option<Erasure>,
}

#[derive(Clone, Copy, Debug)]
pub struct Erasure {
    /// Or else the message loses its personal property.
    pub is_whole: bool,
    pub asked_at: u32,
    pub done_at: u32,
}

/// A dump, and its restore under the running gateways.
pub struct Rollback {
    pub dumping: Range<u32>,
    pub restoring: Range<u32>,
}

impl Rollback {
    fn may_undo(&self, began_at: u32, ended_at: u32) -> bool {
        began_at <= self.restoring.end && ended_at >= self.dumping.start
    }

    fn undoes(&self, published: &Published) -> bool {
        published.sent_at > self.dumping.end && published.answered_at < self.restoring.start
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub number: u32,
    /// 0 in a pushed batch, which does not say.
    pub count: u32,
    pub is_stripped: bool,
    pub asked_at: u32,
    pub received_at: u32,
    /// When any kind of settlement was first sent.
    pub let_go_at: u32,
    pub acknowledgement: Option<Outcome>,
    pub acknowledged_at: u32,
}

#[derive(Default)]
pub struct Subscription {
    pub ordered: bool,
    /// Its filter passes messages whose [`check_of`] is at least this.
    pub least_check: u32,
    pub deliveries: Vec<Delivery>,
    pub dead_letters: HashSet<u32>,
}

#[derive(Default)]
pub struct History {
    pub published: Vec<Published>,
    pub subscriptions: BTreeMap<&'static str, Subscription>,
    /// Bodies that differ from what was published under their id.
    pub altered: Vec<String>,
    pub rollbacks: Vec<Rollback>,
    /// Publishes that were given up long after the last fault had healed.
    pub unserved: Vec<usize>,
}

/// How often each guarantee was broken, with the first example.
pub type Violations = BTreeMap<&'static str, (usize, String)>;

/// Scattered evenly, so that a filter's misses fall inside batches.
pub fn check_of(number: u32) -> u32 {
    number.wrapping_mul(2_654_435_761)
}

impl Delivery {
    fn is_pushed(&self) -> bool {
        self.count == 0
    }

    /// A pushed batch may have been locked well before it arrived.
    fn may_be_undone(&self, rollbacks: &[Rollback]) -> bool {
        let asked_at = self.asked_at.saturating_sub(if self.is_pushed() { LOCK_MILLISECONDS } else { 0 });
        rollbacks.iter().any(|rollback| rollback.may_undo(asked_at, self.received_at))
    }

    fn may_be_acknowledged(&self) -> bool {
        matches!(self.acknowledgement, Some(Outcome::Ok | Outcome::Unknown))
    }

    /// Until then nobody else may get the message.
    fn surely_locked_until(&self) -> u32 {
        self.let_go_at.min(self.asked_at + LOCK_MILLISECONDS - CLOCK_TOLERANCE)
    }
}

impl History {
    pub fn check(&mut self) -> Violations {
        let mut violations = Violations::new();
        let mut note = |kind, example: String| violations.entry(kind).or_insert((0, example)).0 += 1;
        self.altered.iter().for_each(|body| note("altered or invented", body.clone()));
        self.unserved.iter().for_each(|number| note("never served again", number.to_string()));
        for (name, subscription) in &mut self.subscriptions {
            subscription
                .deliveries
                .sort_unstable_by_key(|delivery| (delivery.number, delivery.count, delivery.received_at));
            let rollbacks = &self.rollbacks;
            for delivery in &mut subscription.deliveries {
                if rollbacks
                    .iter()
                    .any(|rollback| rollback.may_undo(delivery.let_go_at, delivery.acknowledged_at))
                {
                    delivery.acknowledged_at = NEVER;
                }
            }
            let mut rest = &subscription.deliveries[..];
            let mut last_of_key = HashMap::<u32, Vec<Delivery>>::new();
            for (number, published) in (0..).zip(&self.published) {
                let all;
                (all, rest) =
                    rest.split_at(rest.iter().take_while(|delivery| delivery.number == number).count());
                let own: Vec<_> =
                    all.iter().filter(|delivery| !delivery.may_be_undone(rollbacks)).copied().collect();
                let is_dead = subscription.dead_letters.contains(&number);
                if check_of(number) < subscription.least_check {
                    if is_dead || !all.is_empty() {
                        note("past its filter", format!("{name}: message {number}, {all:?}"));
                    }
                    continue;
                }
                if all.iter().any(|delivery| delivery.received_at + CLOCK_TOLERANCE < published.due_at) {
                    note("before it was due", format!("{name}: due at {}, {all:?}", published.due_at));
                }
                let may_be_gone = all.iter().any(Delivery::may_be_acknowledged)
                    || published.erasure.is_some_and(|erasure| erasure.is_whole)
                    || rollbacks
                        .iter()
                        .any(|rollback| rollback.may_undo(published.sent_at, published.answered_at));
                let is_undone = rollbacks.iter().any(|rollback| rollback.undoes(published));
                let revived = (is_undone && (is_dead || !own.is_empty()))
                    .then_some("delivered after a restore had undone it");
                if let Some(kind) =
                    revived.or_else(|| check_message(published.outcome, &own, is_dead, may_be_gone))
                {
                    note(kind, format!("{name}: message {number}, dead letter: {is_dead}, {all:?}"));
                }
                if all.iter().any(|delivery| outlives_its_erasure(delivery, published, rollbacks)) {
                    note("handed out after its erasure", format!("{name}: {:?}, {all:?}", published.erasure));
                }
                // A push that timed out may still arrive after its message was given up on.
                let is_comparable = own.first().is_some_and(|first| !(is_dead && first.is_pushed()));
                if let Some(key) = published.key.filter(|_| subscription.ordered && is_comparable) {
                    let earlier = last_of_key.insert(key, own.clone()).unwrap_or_default();
                    if overtakes(&own[0], &earlier) {
                        note("out of order", format!("{name}: {own:?} overtook {earlier:?}"));
                    }
                }
            }
        }
        violations
    }
}

fn check_message(
    published: Outcome,
    deliveries: &[Delivery],
    is_dead: bool,
    may_be_gone: bool,
) -> Option<&'static str> {
    let confirmed_at = deliveries.iter().map(|delivery| delivery.acknowledged_at).min().unwrap_or(NEVER);
    let pairs = || deliveries.iter().zip(deliveries.iter().skip(1));
    if published == Outcome::Failed && (is_dead || !deliveries.is_empty()) {
        Some("refused but delivered")
    } else if (published == Outcome::Ok || !deliveries.is_empty()) && !is_dead && !may_be_gone {
        Some("lost")
    } else if pairs().any(|(earlier, later)| later.received_at < earlier.surely_locked_until()) {
        Some("two live locks")
    } else if pairs().any(|(earlier, later)| earlier.count == later.count && !later.is_pushed()) {
        Some("stored twice")
    } else if deliveries.iter().any(|delivery| delivery.asked_at > confirmed_at)
        || is_dead && confirmed_at != NEVER
    {
        Some("back after its acknowledgement")
    } else {
        None
    }
}

fn outlives_its_erasure(delivery: &Delivery, published: &Published, rollbacks: &[Rollback]) -> bool {
    published.erasure.is_some_and(|Erasure { is_whole, asked_at, done_at }| {
        published.outcome == Outcome::Ok
            && published.answered_at < asked_at
            && delivery.asked_at
                > done_at.saturating_add(if delivery.is_pushed() { PUSH_TOLERANCE } else { 0 })
            && (is_whole || !delivery.is_stripped)
            && !rollbacks.iter().any(|rollback| rollback.may_undo(asked_at, done_at))
    })
}

/// Whether a message first arrived before the last one of its key did, or while that was still locked.
fn overtakes(first: &Delivery, earlier: &[Delivery]) -> bool {
    // A pushed batch is all that its endpoint knows, so there only the order of arrival can be checked.
    earlier.first().is_some_and(|earlier| earlier.is_pushed() && first.received_at < earlier.received_at)
        || earlier.iter().any(|earlier| first.received_at < earlier.surely_locked_until())
}
