//! What the clients saw, and the guarantees that it must satisfy. Times are milliseconds on one clock.

use std::collections::{BTreeMap, HashMap, HashSet};

pub const LOCK_MILLISECONDS: u32 = 3000;
/// A gateway's idea of the database's time trails it by a round trip, which shortens a lock as much.
const CLOCK_TOLERANCE: u32 = 250;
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
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub number: u32,
    /// 0 in a pushed batch, which does not say.
    pub count: u32,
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
    pub deliveries: Vec<Delivery>,
    pub dead_letters: HashSet<u32>,
}

#[derive(Default)]
pub struct History {
    pub published: Vec<Published>,
    pub subscriptions: BTreeMap<&'static str, Subscription>,
    /// Bodies that differ from what was published under their id.
    pub altered: Vec<String>,
}

/// How often each guarantee was broken, with the first example.
pub type Violations = BTreeMap<&'static str, (usize, String)>;

impl Delivery {
    fn is_pushed(&self) -> bool {
        self.count == 0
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
        for (name, subscription) in &mut self.subscriptions {
            subscription
                .deliveries
                .sort_unstable_by_key(|delivery| (delivery.number, delivery.count, delivery.received_at));
            let mut rest = &subscription.deliveries[..];
            let mut last_of_key = HashMap::<u32, &[Delivery]>::new();
            for (number, published) in (0..).zip(&self.published) {
                let own;
                (own, rest) =
                    rest.split_at(rest.iter().take_while(|delivery| delivery.number == number).count());
                let is_dead = subscription.dead_letters.contains(&number);
                if let Some(kind) = check_message(published.outcome, own, is_dead) {
                    note(kind, format!("{name}: message {number}, dead letter: {is_dead}, {own:?}"));
                }
                // A push that timed out may still arrive after its message was given up on.
                let is_comparable = own.first().is_some_and(|first| !(is_dead && first.is_pushed()));
                if let Some(key) = published.key.filter(|_| subscription.ordered && is_comparable) {
                    let earlier = last_of_key.insert(key, own).unwrap_or_default();
                    if overtakes(&own[0], earlier) {
                        note("out of order", format!("{name}: {own:?} overtook {earlier:?}"));
                    }
                }
            }
        }
        violations
    }
}

fn check_message(published: Outcome, deliveries: &[Delivery], is_dead: bool) -> Option<&'static str> {
    let confirmed_at = deliveries.iter().map(|delivery| delivery.acknowledged_at).min().unwrap_or(NEVER);
    let may_be_acknowledged = deliveries
        .iter()
        .any(|delivery| matches!(delivery.acknowledgement, Some(Outcome::Ok | Outcome::Unknown)));
    let pairs = || deliveries.iter().zip(deliveries.iter().skip(1));
    if published == Outcome::Failed && (is_dead || !deliveries.is_empty()) {
        Some("refused but delivered")
    } else if (published == Outcome::Ok || !deliveries.is_empty()) && !is_dead && !may_be_acknowledged {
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

/// Whether a message first arrived before the last one of its key did, or while that was still locked.
fn overtakes(first: &Delivery, earlier: &[Delivery]) -> bool {
    // A pushed batch is all that its endpoint knows, so there only the order of arrival can be checked.
    earlier.first().is_some_and(|earlier| earlier.is_pushed() && first.received_at < earlier.received_at)
        || earlier.iter().any(|earlier| first.received_at < earlier.surely_locked_until())
}
