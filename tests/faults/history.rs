//! Clients work against three gateways under seeded faults; then everything heals, drains and is checked.
//! With an odd seed, the subscriptions are to a pattern over two types, and one of them has a filter.
//! `FAULTS`, `MESSAGES` and `SEED` lengthen or vary the run, and `ONLY` lists the kinds of fault to use.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::sync::{mpsc, oneshot};

use crate::{
    checker::{History, NEVER, Outcome, Rollback, Subscription, Violations},
    clients::{Clients, SCHEMA, TYPES},
    nemesis::{EVERY_FAULT, Fault, Nemesis},
    replicas::Replicas,
    setting,
    support::*,
};

/// Retention runs throughout, which also keeps a standby quick to rebuild.
const SETTINGS: &str = "sweep_seconds = 2\ndeduplication_seconds = 600\n[topics.messages]\nretention_seconds = 40\n[database]\ntimeout_seconds = 3\n[push]\nallowed_ips = [\"127.0.0.1\"]";

/// Only the newest of the old segments may still hold a message that is retained.
const RETENTION_HAS_CAUGHT_UP: &str =
    "count(*) <= 1 FROM postern.segments s JOIN postern.topics t ON t.id = s.topic_id
    WHERE t.name = 'messages' AND s.started_at < now() - interval '45 seconds'";

struct Plan<'a> {
    kinds: &'a [Fault],
    faults: usize,
    messages: usize,
    /// A function, a piece of its source, and what replaces it.
    sabotage: Option<[&'a str; 3]>,
}

async fn run(plan: Plan<'_>) -> Violations {
    let seed = setting("SEED", 1) as u64;
    let random = |stream: u64| StdRng::seed_from_u64(seed * 1000 + stream);
    let (replicas, site) = Replicas::start(SETTINGS).await;
    for (name, deduplicates) in TYPES.into_iter().zip([false, true]) {
        let mut schema: Value = serde_json::from_str(SCHEMA).unwrap();
        schema["x-deduplicate"] = deduplicates.into();
        site.write(&format!("schemas/{name}.json"), schema.to_string());
    }
    site.set_systems(&[system("app", &["publish_*", "subscribe_*", "personal_*", "admin"])]);
    let stream = if seed % 2 == 1 && plan.sabotage.is_none() { "any.*" } else { ANY };
    let mut nemesis = Nemesis::new(replicas, site, random(0)).await;
    if let Some([function, from, to]) = plan.sabotage {
        nemesis.restores_at_once = true;
        let changed =
            format!("replace(pg_get_functiondef('postern.{function}'::regproc), $a${from}$a$, $b${to}$b$)");
        nemesis.replicas.execute(&format!("DO $do$ BEGIN EXECUTE {changed}; END $do$")).await;
    }
    let token = nemesis.token();
    let owner = Client::new(&nemesis.gateways[0].url, &token, stream);
    let mut history = History::default();
    let (url, pushed) = webhook().await;
    let push = json!({
        "url": url,
        "maxBatchMessages": 400,
        "maxConcurrency": 4,
        "firstRetrySeconds": 1,
        "timeoutSeconds": 1,
    });
    for (name, ordered, push) in [
        ("plain", false, Value::Null),
        ("near", false, Value::Null),
        ("slow", false, Value::Null),
        ("ordered", true, Value::Null),
        ("pushed", true, push),
    ] {
        let least_check = if name == "plain" && stream != ANY { u32::MAX / 8 } else { 0 };
        let condition =
            json!({ "operatorType": "NumberGreaterThanOrEquals", "key": "data.check", "value": least_check });
        let filter = (least_check > 0).then(|| json!({ "advancedFilters": [condition] }));
        owner
            .with(&format!("subscription={name}"))
            .subscribe(json!({ "ordered": ordered, "maxDeliveryCount": 4, "push": push, "filter": filter }))
            .await;
        history.subscriptions.insert(name, Subscription { ordered, least_check, ..Subscription::default() });
    }
    let clients = Clients::new(
        history,
        stream,
        nemesis.gateways.iter().map(|gateway| gateway.url.clone()).collect(),
        token,
    );

    clients.slow_waits.set(plan.sabotage.is_some_and(|[function, ..]| function == "erase_page"));

    let publishers =
        join_all((0..6).map(|name| clients.publish(name, name % 2 == 0, random(10 + u64::from(name)))));
    let consumers = join_all((0..20).map(|index| {
        clients.consume(
            if index < 18 { ["plain", "ordered", "near"][index % 3] } else { "slow" },
            random(100 + index as u64),
        )
    }));
    let (caused, ..) = tokio::join!(
        async {
            let (caused, _) =
                tokio::join!(cause_faults(&mut nemesis, &clients, &plan, random(1)), publishers);
            nemesis.replicas.until("NOT EXISTS (SELECT FROM postern.scheduled)").await;
            drain(&owner, &clients, plan.sabotage.is_some()).await;
            caused
        },
        consumers,
        clients.be_pushed_to(pushed, random(2)),
        async {
            // An erasure makes every gateway start afresh, which would hide most sabotage.
            if plan.sabotage.is_none() || clients.slow_waits.get() {
                clients.erase(random(3)).await;
            }
        }
    );
    if plan.sabotage.is_none() {
        nemesis.replicas.until(RETENTION_HAS_CAUGHT_UP).await;
    }
    let mut history = clients.history.take();
    collect_dead_letters(&owner, &mut history, plan.sabotage.is_some()).await;
    let deliveries: usize = history.subscriptions.values().map(|each| each.deliveries.len()).sum();
    let dead_letters: usize = history.subscriptions.values().map(|each| each.dead_letters.len()).sum();
    let (accepted, seconds) = (clients.accepted.get(), clients.now() / 1000);
    let erased = history
        .published
        .iter()
        .filter(|each| each.erasure.is_some_and(|erasure| erasure.done_at != NEVER))
        .count();
    println!(
        "seed {seed}, {seconds} s: {accepted} accepted, {deliveries} deliveries, {dead_letters} dead letters, {erased} erased, faults {caused:?}"
    );
    history.check()
}

/// Hands each request's body over, and answers with the status that comes back.
async fn webhook() -> (String, mpsc::UnboundedReceiver<(String, oneshot::Sender<u16>)>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (sender, requests) = mpsc::unbounded_channel();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let relay = async move |body: String| {
        let (reply, status) = oneshot::channel();
        _ = sender.send((body, reply));
        axum::http::StatusCode::from_u16(status.await.unwrap_or(503)).unwrap()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future());
    (url, requests)
}

async fn cause_faults(
    nemesis: &mut Nemesis,
    clients: &Clients,
    plan: &Plan<'_>,
    mut random: StdRng,
) -> BTreeMap<Fault, usize> {
    let (mut caused, mut deck) = (BTreeMap::new(), Vec::new());
    let real = |caused: &BTreeMap<Fault, usize>| {
        caused.iter().filter(|(fault, _)| **fault != Fault::Nothing).map(|(_, count)| count).sum::<usize>()
    };
    let is_short = || clients.accepted.get() < plan.messages && plan.sabotage.is_none();
    while real(&caused) < plan.faults || is_short() {
        // Each fault strikes a system that is moving messages again.
        let due = clients.accepted.get() + 1.max(plan.messages / plan.faults);
        until("messages flow", async || clients.accepted.get() >= due || plan.sabotage.is_some()).await;
        while deck.len() < 2 {
            deck.extend(plan.kinds);
            deck.shuffle(&mut random);
        }
        let faults = deck.split_off(deck.len() - random.random_range(1..=2));
        nemesis.strike(&faults).await.into_iter().for_each(|fault| *caused.entry(fault).or_default() += 1);
        if let Some(spans) = nemesis.rollback.take() {
            let [dumping, restoring] =
                spans.map(|span| clients.time_of(span.start)..clients.time_of(span.end));
            clients.history.borrow_mut().rollbacks.push(Rollback { dumping, restoring });
            clients.forgive_backlog();
            // What is accepted in this pause must all arrive.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        tokio::time::sleep(Duration::from_millis(if plan.sabotage.is_some() { 400 } else { 0 })).await;
    }
    if clients.slow_waits.get() {
        let has_erased = async || {
            let history = clients.history.borrow();
            let mut accepted = history.published.iter().filter(|each| each.outcome == Outcome::Ok);
            accepted.any(|each| {
                each.erasure
                    .is_some_and(|it| !it.is_whole && each.answered_at < it.asked_at && it.done_at != NEVER)
            })
        };
        until("a subject is erased", has_erased).await;
    }
    clients.publishing.set(false);
    caused
}

async fn drain(owner: &Client, clients: &Clients, is_sabotaged: bool) {
    let is_drained = async || {
        let listed = owner.get("/subscriptions").await;
        listed.status == 200
            && listed
                .json()
                .as_array()
                .unwrap()
                .iter()
                .all(|each| each["backlog"] == 0 && each["locked"] == 0)
    };
    // A message that is stuck shows up in the check as lost.
    let patience = Duration::from_secs(if is_sabotaged { 8 } else { 120 });
    _ = tokio::time::timeout(patience, async {
        while !is_drained().await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    })
    .await;
    clients.consuming.set(false);
}

async fn collect_dead_letters(owner: &Client, history: &mut History, is_sabotaged: bool) {
    for (name, subscription) in &mut history.subscriptions {
        let mut after = Some("0".to_owned());
        while let Some(next) = after {
            let page = owner.get(&format!("deadletters?subscription={name}&limit=1000&after={next}")).await;
            // A sabotaged journal may no longer load.
            let page = if is_sabotaged && page.status != 200 { break } else { page.is(200).json() };
            let numbers = page["deadLetters"]
                .as_array()
                .unwrap()
                .iter()
                .map(|letter| letter["messageId"].as_str().unwrap().parse::<u32>().unwrap());
            subscription.dead_letters.extend(numbers);
            after = page["next"].as_str().map(Into::into);
        }
    }
}

#[tokio::test]
async fn every_guarantee_holds_under_faults() {
    let only = std::env::var("ONLY").ok();
    let mut kinds = EVERY_FAULT.to_vec();
    kinds.retain(|kind| only.as_ref().is_none_or(|only| only.contains(&format!("{kind:?}"))));
    let plan = Plan {
        kinds: &kinds,
        faults: setting("FAULTS", 16),
        messages: setting("MESSAGES", 20_000),
        sabotage: None,
    };
    assert_eq!(run(plan).await, Violations::new());
}

async fn sabotaged(fault: Fault, faults: usize, sabotage: [&str; 3]) -> Violations {
    run(Plan { kinds: &[fault, fault], faults, messages: 3000, sabotage: Some(sabotage) }).await
}

#[tokio::test]
async fn the_checker_notices_when_a_stale_gateway_may_append() {
    let found =
        sabotaged(Fault::FreezeGateway, 6, ["append_entries", "RETURN appended;", "RETURN subscriptions;"])
            .await;
    assert!(found.contains_key("two live locks") || found.contains_key("stored twice"), "{found:?}");
}

#[tokio::test]
async fn the_checker_notices_when_idempotency_keys_are_ignored() {
    let found = sabotaged(Fault::LoseReplies, 24, ["check_runs", "k.expires_at > checked_at", "false"]).await;
    assert!(found.contains_key("stored twice") || found.contains_key("two live locks"), "{found:?}");
}

#[tokio::test]
async fn the_checker_notices_when_commits_do_not_wait_for_the_standby() {
    let asynchronous = "IF set_config('synchronous_commit', 'off', true) IS NULL THEN";
    let found = sabotaged(
        Fault::Promote,
        6,
        ["be_durable", "IF current_setting('synchronous_commit') = 'off' THEN", asynchronous],
    )
    .await;
    assert!(found.contains_key("lost"), "{found:?}");
}

#[tokio::test]
async fn the_checker_notices_when_a_restore_goes_unnoticed() {
    let found =
        sabotaged(Fault::Restore, 4, ["incarnation", "pg_relation_filepath('postern.secrets')", "''"]).await;
    assert!(
        ["lost", "delivered after a restore had undone it", "never served again"]
            .iter()
            .any(|kind| found.contains_key(kind)),
        "{found:?}"
    );
}

#[tokio::test]
async fn the_checker_notices_when_a_lock_rests_on_runs_that_landed_elsewhere() {
    let unchecked = ["commit", "previous_links[n] := head.link;", "previous_links[n] := expected_links[n];"];
    let found = sabotaged(Fault::FreezeGateway, 6, unchecked).await;
    assert!(found.contains_key("lost"), "{found:?}");
}

#[tokio::test]
async fn the_checker_notices_when_an_erasure_rewrites_nothing() {
    let found =
        sabotaged(Fault::SkewClock, 1, ["erase_page", "THEN '{}' ELSE keys END", "THEN keys ELSE '{}' END"])
            .await;
    assert!(found.contains_key("handed out after its erasure"), "{found:?}");
}
