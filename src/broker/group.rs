//! Group commit has no timer: a group is whatever queued while the last commit ran.

use tokio::sync::mpsc::UnboundedReceiver;

const MAX_YIELDS: usize = 8;

/// Under load, lets the requests that are already readable join the queue, for as long as it keeps
/// growing. A lone request, whose last group held nothing else, waits for nothing.
pub async fn let_others_join<T>(queue: &UnboundedReceiver<T>, last_group_size: usize) {
    if last_group_size <= 1 {
        return;
    }
    for _ in 0..MAX_YIELDS {
        let before = queue.len();
        tokio::task::yield_now().await;
        if queue.len() == before {
            return;
        }
    }
}
