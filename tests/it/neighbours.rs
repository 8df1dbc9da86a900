//! What one system does, however costly, neither holds up another nor makes its calls fail.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;

use crate::support::{
    client::Call,
    endpoint::Endpoint,
    push::{LOOPBACK, to},
    *,
};

const APART: &str = "[topics.apart]\ntypes = [\"any.*\"]\n";
const WAITING: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";

/// Locks the tables of [`ANY`]'s topic, so that whatever touches them waits.
async fn lock_apart(world: &World) -> sqlx::PgConnection {
    let segment = "SELECT min(s.id) FROM postern.segments s JOIN postern.topics t ON t.id = s.topic_id WHERE t.name = 'apart'";
    let segment = world.database.number(segment).await;
    world.database.hold(&format!("BEGIN; LOCK postern.log_{segment}")).await
}

async fn is_served(client: &Client) {
    client.subscribe(json!({})).await;
    client.publish(invoice("served")).await;
    assert_eq!(client.drain().await, ["served"]);
    assert_eq!(client.status().await["backlog"], 0);
}

/// Whether another system gets twenty answers while `costly` is still waiting for its one.
async fn is_overtaken(world: &World, costly: impl Future<Output = Answer>) -> bool {
    let other = world.client("system1", INVOICE);
    let honest = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        for id in 0..20 {
            other.publish(invoice(&id.to_string())).await;
        }
    };
    tokio::select! {
        () = honest => true,
        _ = costly => false,
    }
}

#[tokio::test]
async fn costly_validation_and_filters_hold_up_nobody_else() {
    let site = Site::new("").await;
    site.write("schemas/cents.v1.json", r#"{"items": {"multipleOf": 0.01}}"#);
    let world = site.start().await;
    let huge = format!("[{}1]", "1e999,".repeat(18_000));
    assert!(is_overtaken(&world, world.client("app", "cents.v1").posting("publish").body(huge).call()).await);

    let lacks =
        |n| json!({ "operatorType": "StringNotContains", "key": "data", "values": [format!("å{n}")] });
    let is_last = json!({ "operatorType": "StringIn", "key": "data", "values": ["last"] });
    let filter = json!({ "advancedFilters": (0..24).map(lacks).chain([is_last]).collect::<Value>() });
    let client = world.subscriber(json!({ "filter": filter })).await;
    client.post("publish-batch", json!(vec!["Ø".repeat(450_000); 8])).await.is(200);
    client.publish(json!("last")).await;
    assert!(is_overtaken(&world, client.get("receive-batch")).await);
}

#[tokio::test]
async fn a_topic_never_touches_the_tables_of_another() {
    let mut world = World::with(APART).await;
    world.client("app", ANY).publish(note(1)).await;
    let _locked = lock_apart(&world).await;
    world.crash_and_restart().await;
    is_served(&world.client("system1", INVOICE)).await;
}

#[tokio::test]
async fn searches_that_hang_hold_up_nobody_else_and_end_with_their_callers() {
    let world = World::with(APART).await;
    let searcher = world.client("app", ANY);
    searcher.publish(note(1)).await;
    let _locked = lock_apart(&world).await;
    let searches = join_all((0..24).map(|_| searcher.request(Method::GET, "/trace?id=1").send()));
    let meanwhile = async {
        until("a search waits", async || world.database.number(WAITING).await > 0).await;
        is_served(&world.client("system1", INVOICE)).await;
        world.client("root", ANY).get("/metrics").await.is(200);
    };
    tokio::select! {
        _ = searches => panic!("the searches did not hang"),
        () = meanwhile => {}
    }
    until("no search is left in the server", async || world.database.number(WAITING).await == 0).await;
}

#[tokio::test]
async fn a_type_whose_messages_are_in_another_topic_fails_alone() {
    let world = World::new().await;
    world.set_settings(APART);
    let elsewhere = world.site.gateway().await;
    world.client_of(&elsewhere, "app", ANY).publish(note("in the other topic")).await;
    let (stranger, other) = (world.client("app", ANY), world.client("system1", INVOICE));
    let both = async |_| tokio::join!(stranger.post("publish", note(1)), other.publish(invoice("1"))).0;
    for refusal in join_all((0..30).map(both)).await {
        refusal.refuses(400, "invalid_request", "another topic");
    }
}

#[tokio::test]
async fn hanging_webhooks_leave_their_system_room_for_its_other_calls() {
    let world = World::with(&format!("{LOOPBACK}\n[limits]\npending_bytes = 33554432")).await;
    let (client, endpoint) = (world.client("app", ANY), Endpoint::start().await);
    for name in 0..10 {
        client.with(&format!("subscription=s{name}")).subscribe(to(&endpoint, json!({}))).await;
    }
    endpoint.answer(|_| None);
    let seen = endpoint.seen().len();
    for _ in 0..12 {
        client.publish(json!("x".repeat(900_000))).await;
    }
    endpoint.gets(seen + 5).await;
    client.publish(json!("x".repeat(900_000))).await;
}
