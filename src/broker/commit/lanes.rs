//! The connections that commit, and when one more commit may set out beside those in flight.
//!
//! A commit costs about the same however much it carries. So with the database near, a lane sends one at a time and
//! lets the next grow meanwhile. It overlaps them where the time goes to distance, to size or to a wait for a lock.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Line, Store};

/// How long a commit in flight may hold up the next.
const PATIENCE: Duration = Duration::from_millis(2);
/// A database that never answers sooner than this is far away.
const FAR: Duration = Duration::from_millis(1);
/// The shortest round trip is forgotten by this much a second: a long load must not pass for distance.
const FORGETTING: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Light,
    Heavy,
    /// For subscriptions that several gateways write.
    Turns,
}

const LINES: [usize; 3] = [4, 3, 1];

pub struct Lanes {
    free: [Vec<Line>; 3],
    last_sent: [Instant; 3],
    /// The shortest round trip.
    quickest: Duration,
    revised_at: Instant,
}

impl Lanes {
    pub fn new(store: &Store, round_trip: Duration) -> Self {
        let free = LINES.map(|count| (0..count).map(|_| store.line()).collect());
        Self { free, last_sent: [Instant::now(); 3], quickest: round_trip, revised_at: Instant::now() }
    }

    /// When the lane may send again, unless a commit finishes before.
    fn held_until(&self, lane: Lane) -> Option<Instant> {
        let is_busy = self.free[lane as usize].len() < LINES[lane as usize];
        // Sent in a bunch, commits would return in a bunch, and whoever just missed it would wait a whole round trip.
        let spacing = if self.is_near() { PATIENCE } else { self.quickest / LINES[lane as usize] as u32 };
        let until = self.last_sent[lane as usize] + spacing;
        (is_busy && until > Instant::now()).then_some(until)
    }

    pub fn next_opening(&self) -> Option<Instant> {
        [Lane::Light, Lane::Heavy].into_iter().filter_map(|lane| self.held_until(lane)).min()
    }

    pub fn is_near(&self) -> bool {
        self.quickest < FAR
    }

    pub fn is_open(&self, lane: Lane) -> bool {
        !self.free[lane as usize].is_empty() && self.held_until(lane).is_none()
    }

    pub fn take(&mut self, lane: Lane) -> Option<Line> {
        self.last_sent[lane as usize] = Instant::now();
        self.free[lane as usize].pop()
    }

    pub fn give_back(&mut self, lane: Lane, line: Line, took: Duration) {
        self.free[lane as usize].push(line);
        let forgotten = FORGETTING.mul_f64(self.revised_at.elapsed().as_secs_f64());
        (self.quickest, self.revised_at) = (took.min(self.quickest + forgotten), Instant::now());
    }

    pub fn reset_free_lines(&mut self) {
        self.free.iter_mut().flatten().for_each(Line::reset);
    }
}
