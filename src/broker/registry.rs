//! The subscriptions that have a task on this gateway. One starts on first use and ends when idle.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Broker,
    group::Groups,
    subscription::{Command, Subscription},
};
use crate::{
    model::subscription::{Address, EntryId},
    store::SubscriptionId,
};

/// A mailbox is bounded by the open requests, each of which puts one command in it.
pub type Mailbox = mpsc::UnboundedSender<Command>;

/// What a task last saw, for the poll to compare with the database.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub id: SubscriptionId,
    pub last_entry: EntryId,
    pub has_waiters: bool,
}

struct Running {
    mailbox: Mailbox,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
pub struct Registry(Mutex<HashMap<Address, Running>>);

impl Registry {
    pub fn send(&self, broker: &Arc<Broker>, address: &Address, command: Command) {
        let mut running = self.0.lock();
        let command = match running.get(address) {
            Some(task) => match task.mailbox.send(command) {
                Ok(()) => return,
                Err(unsent) => unsent.0,
            },
            None => command,
        };
        let (mailbox, commands) = mpsc::unbounded_channel();
        let seen = Arc::<Mutex<Seen>>::default();
        _ = mailbox.send(command);
        tokio::spawn(
            Subscription::new(broker.clone(), address.clone(), mailbox.clone(), seen.clone()).run(commands),
        );
        running.insert(address.clone(), Running { mailbox, seen });
    }

    /// Whether the task may end. Deciding under the lock keeps a command from slipping in unanswered.
    pub fn retire(&self, address: &Address, commands: &Groups<Command>) -> bool {
        let mut running = self.0.lock();
        commands.is_empty() && running.remove(address).is_some()
    }

    pub fn find(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<(Seen, Mailbox)> {
        let running = self.0.lock();
        let tasks = running.values().map(|task| (*task.seen.lock(), &task.mailbox));
        tasks.filter(|(seen, _)| wanted(seen)).map(|(seen, mailbox)| (seen, mailbox.clone())).collect()
    }
}
