//! Recent runs, shared by all of a topic's subscriptions. It has gaps where other gateways wrote.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    model::{Position, Run, Stored},
    store::{Head, Page, Server},
};

/// What a run costs beyond its messages, which matters when each holds just one.
const RUN_OVERHEAD: usize = 160;

/// Whoever is following has read a run by then, and an idle gateway gives the memory back.
const MAX_AGE: Duration = Duration::from_secs(10);

pub struct Cache {
    head: Head,
    by_last_position: BTreeMap<Position, Arc<Run>>,
    oldest_first: VecDeque<(Position, Instant)>,
    bytes: usize,
    max_bytes: usize,
}

impl Cache {
    pub fn new(head: Head, max_bytes: usize) -> Self {
        Self { head, by_last_position: BTreeMap::new(), oldest_first: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// Returns the head as it was known before.
    pub fn absorb(&mut self, head: Head, runs: &[Arc<Run>]) -> Head {
        let (before, now) = (self.head, Instant::now());
        if head.server != before.server {
            *self = Self::new(head, self.max_bytes);
        }
        self.head.position = self.head.position.max(head.position);
        for run in runs {
            if self.by_last_position.insert(run.last(), run.clone()).is_none() {
                self.oldest_first.push_back((run.last(), now));
                self.bytes += run.bytes + RUN_OVERHEAD;
            }
        }
        while let Some((last, _)) =
            self.oldest_first.pop_front_if(|(_, since)| self.bytes > self.max_bytes || now - *since > MAX_AGE)
        {
            self.bytes -= self.by_last_position.remove(&last).map_or(0, |run| run.bytes + RUN_OVERHEAD);
        }
        before
    }

    /// `None` if the position after `after` exists but is not cached.
    pub fn read(
        &self,
        server: Server,
        message_type: Option<&str>,
        after: Position,
        max_bytes: usize,
    ) -> Option<Page> {
        if server != self.head.server {
            return None;
        }
        let (mut page, mut bytes) = (Page { runs: Vec::new(), end: after }, 0);
        for (&last, run) in self.by_last_position.range(after + 1..) {
            if run.first > page.end + 1 || bytes >= max_bytes {
                break;
            }
            page.end = last;
            if run.is_of(message_type) {
                bytes += run.bytes;
                page.runs.push(run.clone());
            }
        }
        (page.end > after || after >= self.head.position).then_some(page)
    }

    pub fn message(&self, server: Server, position: Position) -> Option<Stored> {
        let (_, run) =
            self.by_last_position.range(position..).next().filter(|_| server == self.head.server)?;
        run.get(position)
    }
}
