//! Group commit: a group is whatever queued while the last commit ran, so a lone call waits for nothing.

mod returning;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};

use self::returning::Returning;

const MAX_YIELDS: usize = 8;

pub struct Groups<T> {
    queue: UnboundedReceiver<T>,
    waiting: VecDeque<T>,
    last_size: usize,
    was_idle: bool,
    taken_at: Instant,
    returning: Returning,
}

impl<T> Groups<T> {
    pub fn new(queue: UnboundedReceiver<T>) -> Self {
        Self {
            queue,
            waiting: VecDeque::new(),
            last_size: 0,
            was_idle: false,
            taken_at: Instant::now(),
            returning: Returning::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.queue.is_empty()
    }

    /// Returns once something waits. It loses nothing if it is cancelled.
    pub async fn ready(&mut self) {
        if self.is_empty() {
            match self.queue.recv().await {
                Some(first) => self.waiting.push_back(first),
                None => std::future::pending().await,
            }
            self.was_idle = true;
        }
    }

    /// The next group, which may be empty.
    pub async fn take(&mut self) -> Vec<T> {
        self.returning.gather(&mut self.waiting, &mut self.queue).await;
        let was_idle = std::mem::take(&mut self.was_idle);
        // Under load, requests that are already readable get to join. A lone one waits for nothing.
        for _ in 0..if was_idle && self.last_size > 1 { MAX_YIELDS } else { 0 } {
            let before = self.queue.len();
            tokio::task::yield_now().await;
            if self.queue.len() == before {
                break;
            }
        }
        let group = self.take_all();
        if !group.is_empty() {
            self.last_size = group.len();
        }
        self.taken_at = Instant::now();
        group
    }

    /// The last group's commit has answered this many.
    pub fn answered(&mut self, callers: usize) {
        self.returning.expect(callers, self.waiting.len() + self.queue.len(), self.taken_at.elapsed());
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.waiting.drain(..).chain(std::iter::from_fn(|| self.queue.try_recv().ok())).collect()
    }

    /// Puts these first in line for the next group.
    pub fn put_back(&mut self, items: Vec<T>) {
        for item in items.into_iter().rev() {
            self.waiting.push_front(item);
        }
    }
}
