//! Publishers and consumers that mostly pick a gateway at random for every call, and record what they see.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    time::{Duration, Instant},
};

use rand::{RngExt, rngs::StdRng};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    checker::{Delivery, Erasure, History, LOCK_MILLISECONDS, NEVER, Outcome, Published, check_of},
    support::ANY,
};

pub const SCHEMA: &str = r#"{"x-ordering-key": "/key", "x-data-subject": "/who",
    "properties": {"check": {"type": "integer"}, "name": {"x-personal": true}}}"#;
/// The second drops repeats by itself, and careless publishers schedule it.
pub const TYPES: [&str; 2] = [ANY, "any.v2"];
/// So many consecutive messages are about one subject.
const PER_SUBJECT: usize = 64;
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const RECOVERY_MILLISECONDS: u32 = 15_000;
const PAUSE: Duration = Duration::from_millis(10);
const LARGEST_BATCH: u32 = 400;
const KEYS_PER_PUBLISHER: u32 = 5000;
/// Publishers wait while the slowest subscription is this far behind.
const MAX_BACKLOG: usize = 40_000;

pub struct Clients {
    pub history: RefCell<History>,
    pub publishing: Cell<bool>,
    pub consuming: Cell<bool>,
    /// The subscription `slow` reads nothing until publishing ends.
    pub slow_waits: Cell<bool>,
    pub accepted: Cell<usize>,
    forgiven: Cell<usize>,
    /// What the subscriptions are to: the first type, or a pattern.
    stream: &'static str,
    gateways: Vec<String>,
    token: String,
    http: reqwest::Client,
    started: Instant,
}

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(borrow)]
    messages: Vec<Received<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Received<'a> {
    message_token: &'a str,
    delivery_count: u32,
    id: &'a str,
    message: &'a RawValue,
}

fn body(number: u32, key: Option<u32>, is_stripped: bool) -> String {
    let key = key.map_or("null".into(), |key| key.to_string());
    let (who, check) = (number as usize / PER_SUBJECT, check_of(number));
    let name = if is_stripped { "" } else { r#","name":"someone""# };
    format!(r#"{{"metadata":{{"id":"{number}"}},"key":{key},"who":{who}{name},"check":{check}}}"#)
}

async fn send(request: RequestBuilder) -> (Outcome, String) {
    if let Ok(response) = request.send().await
        && let status @ ..500 = response.status().as_u16()
        && let Ok(text) = response.text().await
    {
        return (if status < 300 { Outcome::Ok } else { Outcome::Failed }, text);
    }
    tokio::time::sleep(PAUSE).await;
    (Outcome::Unknown, String::new())
}

impl Clients {
    pub fn new(history: History, stream: &'static str, gateways: Vec<String>, token: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().timeout(CALL_TIMEOUT).build().unwrap();
        Self {
            history: history.into(),
            publishing: true.into(),
            consuming: true.into(),
            slow_waits: false.into(),
            accepted: 0.into(),
            forgiven: 0.into(),
            stream,
            gateways,
            token,
            http,
            started: Instant::now(),
        }
    }

    /// A careful publisher repeats a request under its idempotency key until it knows the outcome, which keeps
    /// its ordering keys in order. A careless one sends each request once, and some of them invalid.
    pub async fn publish(&self, name: u32, is_careful: bool, mut random: StdRng) {
        let mut next_key = (0..KEYS_PER_PUBLISHER).cycle().map(|key| name * KEYS_PER_PUBLISHER + key);
        while self.publishing.get() {
            if self.backlog() > MAX_BACKLOG {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            // Now and then a trickle, mostly to one gateway, so that messages find receivers parked there.
            let is_calm = self.now() % 3000 < 1000;
            let home = (is_calm && random.random_bool(0.8)).then_some(self.home());
            if is_calm {
                tokio::time::sleep(random.random_range(Duration::ZERO..2 * PAUSE)).await;
            }
            let size =
                if is_calm || random.random_bool(0.3) { 1 } else { random.random_range(1..=LARGEST_BATCH) };
            let first = self.history.borrow().published.len();
            let message_type = TYPES[usize::from(self.stream != ANY && random.random())];
            let delay = (message_type != ANY && !is_careful).then(|| random.random_range(0..1500));
            let due = delay.map(|delay| chrono::Utc::now() + Duration::from_millis(delay.into()));
            let keys: Vec<_> = (0..size).map(|_| next_key.next().filter(|_| is_careful)).collect();
            self.history.borrow_mut().published.extend(keys.iter().map(|&key| Published {
                outcome: Outcome::Unknown,
                key,
                sent_at: self.now(),
                answered_at: NEVER,
                due_at: delay.map_or(0, |delay: u32| self.now() + delay),
                message_type,
                erasure: None,
            }));
            let mut bodies: Vec<_> =
                (first as u32..).zip(keys).map(|(number, key)| body(number, key, false)).collect();
            if !is_careful && random.random_bool(0.05) {
                bodies.push(r#"{"check":"invalid"}"#.into());
            }
            let mut deadline = None;
            let outcome = loop {
                let request = self
                    .request(
                        home,
                        &mut random,
                        Method::POST,
                        &format!("/message/{message_type}/publish-batch"),
                    )
                    .body(format!("[{}]", bodies.join(",")));
                let request = match due {
                    Some(due) => request.header("X-MessagingApi-DeliverAt", due.to_rfc3339()),
                    None if is_careful && message_type == ANY => request.header("Idempotency-Key", first),
                    None => request,
                };
                let (outcome, _) = send(request).await;
                if outcome == Outcome::Ok || !is_careful {
                    break outcome;
                }
                if !self.publishing.get()
                    && *deadline.get_or_insert(self.now() + RECOVERY_MILLISECONDS) < self.now()
                {
                    return self.history.borrow_mut().unserved.push(first);
                }
            };
            self.history.borrow_mut().published[first..][..size as usize]
                .iter_mut()
                .for_each(|published| (published.outcome, published.answered_at) = (outcome, self.now()));
            self.accepted.set(self.accepted.get() + if outcome == Outcome::Ok { size as usize } else { 0 });
        }
    }

    /// Mostly acknowledges; sometimes releases, rejects, walks away, or hangs up in the middle of a receive.
    pub async fn consume(&self, subscription: &'static str, mut random: StdRng) {
        while self.consuming.get() {
            // It rests for long enough that erasures are done before it gets to their messages.
            let rests =
                || self.slow_waits.get() || self.now() % 8000 < 5000 && self.backlog() < MAX_BACKLOG / 2;
            if subscription == "slow" && self.publishing.get() && rests() {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            let home = (subscription == "near").then_some(self.home());
            let query = format!("subscription={subscription}&lockSeconds={}", LOCK_MILLISECONDS / 1000);
            let most = if random.random_bool(0.2) { 1 } else { LARGEST_BATCH };
            let patience = if random.random_bool(0.02) {
                Duration::from_micros(random.random_range(0..20_000))
            } else {
                CALL_TIMEOUT
            };
            let request = self.request(
                home,
                &mut random,
                Method::GET,
                &format!("receive-batch?waitSeconds=1&maxMessages={most}&{query}"),
            );
            let asked_at = self.now();
            let (_, text) = send(request.timeout(patience)).await;
            let Ok(Batch { messages }) = serde_json::from_str(&text) else { continue };
            let mut recorded = self.record(
                subscription,
                asked_at,
                messages.iter().map(|each| (each.id, each.delivery_count, each.message.get())),
            );

            let mut tokens: Vec<_> = messages.iter().map(|each| each.message_token).collect();
            if let Some(how) = ["release", "reject", "walk away"].get(random.random_range(0..20)) {
                recorded.end -= 1;
                let token = tokens.pop().unwrap();
                if *how != "walk away" {
                    self.update(subscription, recorded.end..recorded.end + 1, |_, delivery| {
                        delivery.let_go_at = self.now()
                    });
                    send(self.request(
                        home,
                        &mut random,
                        Method::POST,
                        &format!("{how}?messageToken={token}&{query}"),
                    ))
                    .await;
                }
            }
            self.update(subscription, recorded.clone(), |_, delivery| delivery.let_go_at = self.now());
            let request =
                self.request(home, &mut random, Method::POST, &format!("acknowledge-batch?{query}"));
            let (outcome, text) = send(request.json(&json!({ "messageTokens": tokens }))).await;
            self.update(subscription, recorded, |index, delivery| {
                let outcome = if text.contains(tokens[index]) { Outcome::Failed } else { outcome };
                delivery.acknowledgement = Some(outcome);
                delivery.acknowledged_at = if outcome == Outcome::Ok { self.now() } else { NEVER };
            });
        }
    }

    /// Erases recent messages, by subject and by id in turn, and notes when it is told that they are gone.
    pub async fn erase(&self, mut random: StdRng) {
        let (mut next_subject, mut is_whole) = (0, true);
        while self.publishing.get() {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..2000))).await;
            let subject = (self.history.borrow().published.len() / PER_SUBJECT)
                .saturating_sub(random.random_range(1..20));
            // Where all of them wait anyway, older ones are surer to have been accepted.
            let subject = if self.slow_waits.get() { subject.min(next_subject + 7) } else { subject };
            if subject <= next_subject {
                continue;
            }
            (next_subject, is_whole) = (subject, !is_whole);
            let message_type = self.history.borrow().published[subject * PER_SUBJECT].message_type;
            let is_reached = |number: &usize| {
                !is_whole || self.history.borrow().published[*number].message_type == message_type
            };
            let numbers: Vec<_> = (subject * PER_SUBJECT..).take(PER_SUBJECT).filter(is_reached).collect();
            let asked_at = self.now();
            let note = |done_at| {
                let published = &mut self.history.borrow_mut().published;
                numbers.iter().for_each(|number| {
                    published[*number].erasure = Some(Erasure { is_whole, asked_at, done_at })
                });
            };
            note(NEVER);
            let request = if is_whole {
                json!({ "type": message_type, "ids": numbers })
            } else {
                json!({ "dataSubject": subject })
            };
            let (_, text) =
                send(self.request(None, &mut random, Method::POST, "/erasures").json(&request)).await;
            let Some(id) = text.strip_prefix(r#"{"id":""#).map(|rest| rest.trim_end_matches(['"', '}']))
            else {
                continue;
            };
            while self.publishing.get() {
                match send(self.request(None, &mut random, Method::GET, &format!("/erasures/{id}"))).await {
                    (Outcome::Ok, text) if text.contains(r#""state":"done""#) => {
                        note(self.now());
                        break;
                    }
                    // A restore has undone it.
                    (Outcome::Failed, _) => break,
                    _ => tokio::time::sleep(2 * PAUSE).await,
                }
            }
        }
    }

    /// Plays the webhook of the subscription `pushed`, which now and then fails or refuses.
    pub async fn be_pushed_to(
        &self,
        mut requests: tokio::sync::mpsc::UnboundedReceiver<(String, tokio::sync::oneshot::Sender<u16>)>,
        mut random: StdRng,
    ) {
        while self.consuming.get() {
            let Ok(Some((text, reply))) = tokio::time::timeout(CALL_TIMEOUT, requests.recv()).await else {
                continue;
            };
            let bodies: Vec<&RawValue> = serde_json::from_str(&text).unwrap();
            let recorded = self.record(
                "pushed",
                self.now(),
                bodies.iter().map(|body| (body.get().split('"').nth(5).unwrap_or_default(), 0, body.get())),
            );
            let status = match random.random_range(0..200) {
                0..4 => 500,
                4 if bodies.len() < 20 => 400,
                _ => 200,
            };
            self.update("pushed", recorded, |_, delivery| {
                // An endpoint never learns whether its answer was recorded, nor how long a lock had been held.
                (delivery.let_go_at, delivery.acknowledgement) =
                    (0, (status == 200).then_some(Outcome::Unknown));
            });
            _ = reply.send(status);
        }
    }

    /// Takes each message's id, delivery count and body, and returns where their deliveries are kept.
    pub fn record<'a>(
        &self,
        subscription: &str,
        asked_at: u32,
        messages: impl Iterator<Item = (&'a str, u32, &'a str)>,
    ) -> Range<usize> {
        let received_at = self.now();
        let history = &mut *self.history.borrow_mut();
        let deliveries = &mut history.subscriptions.get_mut(subscription).unwrap().deliveries;
        let first = deliveries.len();
        for (id, count, text) in messages {
            let number = id.parse().unwrap_or(NEVER);
            let published = history.published.get(number as usize);
            let is_stripped =
                !text.contains("someone") && published.is_some_and(|each| each.erasure.is_some());
            if published.is_none_or(|published| body(number, published.key, is_stripped) != text) {
                history.altered.push(text.into());
            }
            deliveries.push(Delivery {
                number,
                count,
                is_stripped,
                asked_at,
                received_at,
                let_go_at: NEVER,
                acknowledgement: None,
                acknowledged_at: NEVER,
            });
        }
        first..deliveries.len()
    }

    pub fn update(&self, subscription: &str, range: Range<usize>, change: impl Fn(usize, &mut Delivery)) {
        let mut history = self.history.borrow_mut();
        let deliveries = &mut history.subscriptions.get_mut(subscription).unwrap().deliveries[range];
        deliveries.iter_mut().enumerate().for_each(|(index, delivery)| change(index, delivery));
    }

    /// What a restore undid will never be delivered, so it must not count as a backlog.
    pub fn forgive_backlog(&self) {
        self.forgiven.set(self.forgiven.get() + self.backlog());
    }

    fn backlog(&self) -> usize {
        let history = self.history.borrow();
        let unfiltered = history.subscriptions.values().filter(|each| each.least_check == 0);
        let slowest = unfiltered.map(|each| each.deliveries.len()).min().unwrap_or_default();
        self.accepted.get().saturating_sub(slowest + self.forgiven.get())
    }

    pub fn now(&self) -> u32 {
        self.time_of(Instant::now())
    }

    pub fn time_of(&self, instant: Instant) -> u32 {
        (instant - self.started).as_millis() as u32
    }

    /// Locks go with a publish, and entries rest on each other, only while one gateway has a subscription to itself.
    fn home(&self) -> usize {
        self.now() as usize / 20_000
    }

    fn request(
        &self,
        home: Option<usize>,
        random: &mut StdRng,
        method: Method,
        call: &str,
    ) -> RequestBuilder {
        let gateway =
            &self.gateways[home.unwrap_or(random.random_range(0..self.gateways.len())) % self.gateways.len()];
        let below = if call.starts_with('/') { String::new() } else { format!("/message/{}/", self.stream) };
        self.http.request(method, format!("{gateway}{below}{call}")).bearer_auth(&self.token)
    }
}
