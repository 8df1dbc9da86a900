use std::sync::atomic::{AtomicI64, Ordering};

use tokio::time::Instant;

use crate::model::Timestamp;

/// The database's time, carried forward by the monotonic clock between readings. It trails the
/// database by at most a round trip, and a gateway's own wall clock plays no part.
pub struct Clock {
    origin: Instant,
    time_at_origin: AtomicI64,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { origin: Instant::now(), time_at_origin: now.0.into() }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.time_at_origin.load(Ordering::Relaxed) + self.origin.elapsed().as_micros() as i64)
    }

    /// Takes a time that the database read at some point between `asked` and now. A reading that
    /// sat in a socket for a while therefore cannot set the clock back.
    pub fn observe(&self, reading: Timestamp, asked: Instant) {
        let earliest = reading.0 - self.origin.elapsed().as_micros() as i64;
        let latest = reading.0 - asked.duration_since(self.origin).as_micros() as i64;
        let current = self.time_at_origin.load(Ordering::Relaxed);
        if !(earliest..=latest).contains(&current) {
            self.time_at_origin.store(earliest, Ordering::Relaxed);
        }
    }

    pub fn instant_of(&self, time: Timestamp) -> Instant {
        Instant::now() + time.since(self.now())
    }
}
