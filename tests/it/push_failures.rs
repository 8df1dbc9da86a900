//! What happens to a backlog, and what its owner is told, while nothing gets through.

use crate::support::{
    endpoint::{Endpoint, status},
    push::{LOOPBACK, is_drained, to},
    *,
};

async fn health_when(client: &Client, state: &str) -> Value {
    eventually(&format!("the state is {state}"), async || {
        Some(client.status().await["pushHealth"].take()).filter(|health| health["state"] == state)
    })
    .await
}

#[tokio::test]
async fn an_answer_about_the_endpoint_keeps_the_backlog_waiting() {
    let mut world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let client = world.subscriber(to(&endpoint, json!({ "maxConcurrency": 2, "timeoutSeconds": 1 }))).await;
    client.subscribe(json!({ "maxDeliveryCount": 2 })).await;
    client.publish(note("before")).await;
    is_drained(&client).await;

    let mut statuses = [401, 403, 404, 410].into_iter().cycle();
    endpoint.answer(move |_| status(statuses.next().unwrap()));
    client.publish_notes(0..3).await;
    endpoint.gets(8).await;
    let health = health_when(&client, "failing").await;
    assert!(health["lastSuccessAt"].is_string() && health["nextAttemptAt"].is_string(), "{health}");
    world.crash_and_restart().await;
    endpoint.gets(endpoint.seen().len() + 1).await;
    assert_eq!(client.status().await["pushHealth"]["state"], "failing");

    endpoint.answer(|_| status(200));
    is_drained(&client).await;
    assert_eq!(client.dead_letters().await, [Value::Null; 0]);
    assert!(health_when(&client, "active").await["nextAttemptAt"].is_null());
}

#[tokio::test]
async fn one_message_that_is_always_forbidden_holds_up_no_other() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|seen| status(if seen.id() == "forbidden" { 403 } else { 200 }));
    let client = world.subscriber(to(&endpoint, json!({}))).await;
    client.publish(note("forbidden")).await;
    endpoint.gets(6).await;
    client.publish_notes(0..50).await;
    until("the others are through", async || {
        endpoint.seen().iter().filter(|seen| seen.id() != "forbidden").count() == 50
    })
    .await;
}

#[tokio::test]
async fn a_message_that_is_forbidden_while_others_get_through_spends_its_attempts() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|seen| status(if seen.id() == "forbidden" { 404 } else { 200 }));
    let client = world.subscriber(to(&endpoint, json!({}))).await;
    client.subscribe(json!({ "maxDeliveryCount": 2 })).await;
    client.publish(note("forbidden")).await;
    until("it is a dead letter", async || {
        client.publish(note("other")).await;
        client.dead_letters().await.len() == 1
    })
    .await;
}

#[tokio::test]
async fn health_is_not_green_while_every_message_is_refused() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|_| status(400));
    let client = world.subscriber(to(&endpoint, json!({}))).await;
    world.set_systems(&[system("app", &["publish_*", "subscribe_*", "subscribe_postern.*"])]);
    let watcher = world.client("app", "postern.subscription.failing.v1");
    until("it may watch", async || watcher.post("subscribe", json!({})).await.status == 201).await;
    client.publish_notes(0..20).await;
    is_drained(&client).await;
    assert!(health_when(&client, "failing").await["lastSuccessAt"].is_null());
    watcher.receive().await;
}

#[tokio::test]
async fn a_gateway_takes_only_what_it_can_serve_and_the_rest_says_why() {
    let world = World::with(LOOPBACK).await;
    let behind = Site::new(LOOPBACK).await;
    behind.set_systems(&[system("app", &[])]);
    let _lagging = behind.gateway_via(&world.database.url).await;
    let endpoint = Endpoint::start().await;
    let client = world.client("app", ANY);
    for name in 0..20 {
        client.with(&format!("subscription=s{name}")).subscribe(to(&endpoint, json!({}))).await;
    }
    until("both share the work", async || {
        world.database.number("SELECT count(*) FROM postern.gateways").await == 2
    })
    .await;
    let earliest =
        async || world.database.number("SELECT extract(epoch FROM min(seen_at)) FROM postern.gateways").await;
    let met = earliest().await;
    until("each has seen the other", async || earliest().await > met + 2).await;
    client.publish(note(1)).await;
    endpoint.gets(20).await;

    world.set_systems(&[system("app", &[])]);
    health_when(&client, "stopped").await;
    let problem = client.status().await["problem"].to_string();
    assert!(problem.contains("subscribe_any.v1"), "{problem}");
}

#[tokio::test]
async fn a_redriven_letter_that_dies_again_is_exported_again() {
    let endpoint = Endpoint::start().await;
    endpoint.answer(|_| status(400));
    let push = format!("push = {{ url = \"{}\", dead_letter_folder = \"dead\" }}", endpoint.url);
    let world = World::with(&format!("[[subscriptions]]\nsystem = \"app\"\ntype = \"{ANY}\"\n{push}")).await;
    let client = world.client("app", ANY);
    let files = || std::fs::read_dir(world.path("config/dead/messages/default")).map_or(0, Iterator::count);
    client.publish(note(1)).await;
    for deaths in 1..=3 {
        until("the dead letter has a file", async || files() == deaths).await;
        client.post("deadletters/redrive", json!({ "all": true })).await.is(200);
    }
}
