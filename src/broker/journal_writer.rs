//! Commits the waiting entries of all subscriptions together.

use std::sync::Arc;

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::{Error, Result, group::Groups};
use crate::store::{Append, Store};

/// Each entry takes a lock, and PostgreSQL's lock table has a few thousand slots by default.
const MAX_GROUP: usize = 256;

type Waiting = (Append, oneshot::Sender<Result<bool>>);

/// The queue is bounded by the subscriptions, each of which waits for one entry at a time.
pub struct JournalWriter(mpsc::UnboundedSender<Waiting>);

impl JournalWriter {
    pub fn start(store: Arc<Store>, tasks: &mut JoinSet<()>) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        tasks.spawn(run(store, Groups::new(queue)));
        Self(sender)
    }

    /// `false` on a conflict.
    pub async fn append(&self, append: Append) -> Result<bool> {
        let (reply, answer) = oneshot::channel();
        self.0.send((append, reply)).map_err(|_| Error::Stopped)?;
        answer.await.unwrap_or(Err(Error::Stopped))
    }
}

async fn run(store: Arc<Store>, mut groups: Groups<Waiting>) {
    loop {
        groups.ready().await;
        let mut group = groups.take().await;
        groups.put_back(group.split_off(group.len().min(MAX_GROUP)));
        let (appends, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        match store.append_entries(&appends).await {
            Ok(appended) => {
                for (reply, appended) in replies.into_iter().zip(appended) {
                    _ = reply.send(Ok(appended));
                }
                groups.answered(appends.len());
            }
            Err(error) => {
                // Those queued behind a failure would only wait for the same answer.
                let queued = groups.take_all().into_iter().map(|(_, reply)| reply);
                for reply in replies.into_iter().chain(queued) {
                    _ = reply.send(Err(error.clone().into()));
                }
            }
        }
    }
}
