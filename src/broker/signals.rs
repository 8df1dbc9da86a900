//! Waking across gateways. Notifications make it prompt; the poll makes it certain.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    news::{Announcer, News},
    subscription::{Registry, Shared},
};
use crate::store;

/// A notification that takes longer shows a busy machine or a distant database, and the next then waits for more to gather.
const PROMPT: Duration = Duration::from_micros(500);
/// Also how long journals wait for company: they change with every call, and others seldom wait for that.
const LONGEST_GAP: Duration = Duration::from_millis(10);
/// A gateway hears its own notifications, so a longer silence than this means that `LISTEN` is deaf.
const HEARTBEAT: Duration = Duration::from_secs(3);
const DEAF_AFTER: Duration = Duration::from_secs(5);
const LISTEN_AGAIN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(1);
const POLL_WHILE_DEAF: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(250);

struct Signals {
    shared: Arc<Shared>,
    subscriptions: Arc<Registry>,
    announcer: Arc<Announcer>,
    poll_now: Notify,
    gateway: u32,
    hearing: AtomicBool,
    /// Until then another gateway is known to be there.
    company_until: Mutex<Instant>,
    /// Makes even a gateway that is alone announce.
    speak_now: Notify,
}

pub fn start(
    shared: Arc<Shared>,
    subscriptions: Arc<Registry>,
    announcer: Arc<Announcer>,
    tasks: &mut JoinSet<()>,
) {
    let signals = Arc::new(Signals {
        shared,
        subscriptions,
        announcer,
        poll_now: Notify::new(),
        gateway: rand::random(),
        hearing: false.into(),
        company_until: Instant::now().into(),
        speak_now: Notify::new(),
    });
    tasks.spawn(signals.clone().announce());
    tasks.spawn(signals.clone().listen());
    tasks.spawn(signals.poll());
}

impl Signals {
    async fn announce(self: Arc<Self>) {
        let announcer = &self.announcer;
        loop {
            tokio::select! {
                () = announcer.heads_moved.notified(), if !self.is_alone() => {}
                () = async { announcer.journals_moved.notified().await; sleep(LONGEST_GAP).await }, if !self.is_alone() => {}
                () = self.speak_now.notified() => {}
                () = sleep(HEARTBEAT) => {}
            }
            let (news, started) = (
                News { gateway: self.gateway, ..std::mem::take(&mut *announcer.news.lock()) },
                Instant::now(),
            );
            // A notification that is lost costs only time: the poll finds the change.
            _ = self.shared.store.notify(&serde_json::json!(news).to_string()).await;
            if started.elapsed() > PROMPT {
                sleep(LONGEST_GAP.min(2 * started.elapsed())).await;
            }
        }
    }

    /// A lone gateway has nobody to wake, and sends only heartbeats.
    fn is_alone(&self) -> bool {
        self.hearing.load(Ordering::Relaxed) && *self.company_until.lock() <= Instant::now()
    }

    async fn listen(self: Arc<Self>) {
        let mut reported = false;
        loop {
            match self.shared.store.listen().await {
                Ok(None) => {
                    return tracing::info!(
                        "behind a transaction pooler, so other gateways are heard by polling"
                    );
                }
                Ok(Some(mut listener)) => {
                    self.announcer.news.lock().hello = true;
                    self.speak_now.notify_one();
                    while let Ok(Some(payload)) = timeout(DEAF_AFTER, listener.next()).await {
                        self.hearing.store(true, Ordering::Relaxed);
                        if std::mem::take(&mut reported) {
                            tracing::info!("LISTEN works again");
                        }
                        self.hear(&payload);
                    }
                }
                Err(_) => {}
            }
            self.hearing.store(false, Ordering::Relaxed);
            self.speak_now.notify_one();
            self.poll_now.notify_one();
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("LISTEN hears nothing; delivery goes on by polling");
            }
            sleep(LISTEN_AGAIN).await;
        }
    }

    fn hear(&self, payload: &str) {
        let Some(news) =
            serde_json::from_str::<News>(payload).ok().filter(|news| news.gateway != self.gateway)
        else {
            return;
        };
        if news.hello || self.is_alone() {
            self.speak_now.notify_one();
        }
        *self.company_until.lock() = Instant::now() + DEAF_AFTER;
        for log in self.shared.topics.opened().logs.values() {
            if let Some((_, head)) =
                news.heads.get(&log.topic.id).filter(|(of, _)| *of == log.topic.incarnation)
            {
                log.absorb(*head, &[]);
            }
        }
        if !news.journals.is_empty() {
            for subscription in self.subscriptions.all() {
                subscription.journal_moved(|seen| news.journals.contains(&seen.id));
            }
        }
        if news.poll {
            self.poll_now.notify_one();
        }
    }

    /// Finds what no notification told, and keeps the clock.
    async fn poll(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            let outcome = self.poll_once().await;
            let failure = outcome.as_ref().err().map(std::mem::discriminant);
            match &outcome {
                _ if failure == std::mem::replace(&mut last_failure, failure) => {}
                Err(error) => tracing::error!(%error, "the database is away"),
                Ok(()) => tracing::info!("the database is back"),
            }
            let pause = if outcome.is_err() {
                RETRY
            } else if self.hearing.load(Ordering::Relaxed) {
                POLL
            } else {
                POLL_WHILE_DEAF
            };
            _ = tokio::join!(sleep(POLL_WHILE_DEAF), timeout(pause, self.poll_now.notified()));
        }
    }

    async fn poll_once(&self) -> store::Result<()> {
        let Shared { store, topics, clock, .. } = &*self.shared;
        let opened = topics.opened();
        let logs: Vec<_> = opened.logs.values().filter(|log| log.is_watched()).collect();
        let waiting: Vec<_> =
            self.subscriptions.all().into_iter().filter_map(|each| Some((each.seen()?, each))).collect();
        let (heads, journals) = (
            Vec::from_iter(logs.iter().map(|log| log.topic.id)),
            Vec::from_iter(waiting.iter().map(|(seen, _)| seen.id)),
        );

        let asked = Instant::now();
        let pulse = match topics
            .check(opened.incarnation, store.pulse(opened.incarnation, &heads, &journals).await)
            .await
        {
            Err(store::Error::Replaced) => return Ok(()),
            pulse => pulse?,
        };
        clock.observe(pulse.now, asked);
        logs.iter().zip(pulse.heads).for_each(|(log, head)| log.absorb(head, &[]));
        for ((before, subscription), end) in waiting.iter().zip(pulse.journal_ends) {
            subscription.journal_moved(|now| now.last_entry == before.last_entry && now.last_entry != end);
        }
        Ok(())
    }
}
