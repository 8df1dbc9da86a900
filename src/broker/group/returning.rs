//! Callers who come straight back would just miss the next commit, and so always wait for two.
//! Where commits are slow, the next group waits a little for them.

use std::{collections::VecDeque, time::Duration};

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout_at},
};

/// Timers are only as fine as a millisecond, so a wait could outlast a quicker commit.
const SLOW_COMMIT: Duration = Duration::from_millis(2);
const MAX_WAIT: Duration = Duration::from_millis(5);
/// Fewer new calls could arrive by chance, and pass for returning ones.
const MIN_CALLERS: usize = 4;
const MAX_PAUSE: u32 = 256;

#[derive(Default)]
pub struct Returning {
    expected: Option<Expected>,
    /// The commits left before anyone is expected again. It doubles with each wait in vain.
    pause: u32,
    last_pause: u32,
}

struct Expected {
    group_size: usize,
    by: Instant,
}

impl Returning {
    /// A commit has answered `callers`, while `queued` more arrived.
    pub fn expect(&mut self, callers: usize, queued: usize, commit: Duration) {
        let is_worth_it = self.pause == 0 && callers >= MIN_CALLERS && commit >= SLOW_COMMIT;
        self.pause = self.pause.saturating_sub(1);
        self.expected = is_worth_it.then(|| Expected {
            group_size: queued + callers,
            by: Instant::now() + MAX_WAIT.min(commit / 2),
        });
    }

    /// Adds to `group` until those expected are back, or late.
    pub async fn gather<T>(&mut self, group: &mut VecDeque<T>, queue: &mut UnboundedReceiver<T>) {
        let Some(Expected { group_size, by }) = self.expected.take() else { return };
        while group.len() < group_size {
            let Ok(Some(call)) = timeout_at(by, queue.recv()).await else {
                self.pause = (2 * self.last_pause).clamp(1, MAX_PAUSE);
                self.last_pause = self.pause;
                return;
            };
            group.push_back(call);
        }
        self.last_pause /= 2;
    }
}
