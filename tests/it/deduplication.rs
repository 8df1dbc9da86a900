use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::support::{client::Call, *};

const KEY: &str = "Idempotency-Key";

#[tokio::test]
async fn racing_repeats_of_a_request_store_one_message() {
    let world = World::new().await;
    let second_gateway = world.site.gateway().await;
    let clients = [world.subscriber(json!({})).await, world.client_of(&second_gateway, "app", ANY)];
    let answers =
        join_all((0..20).map(|turn| clients[turn % 2].publish_with(KEY, "k", json!({ "n": 1 })))).await;
    let ids: BTreeSet<_> = answers
        .into_iter()
        .map(|answer| answer.is(200).header("x-messagingapi-messageid").to_owned())
        .collect();
    assert_eq!(ids.len(), 1, "every repeat is told the first id");
    assert_eq!(clients[0].drain().await, Vec::from_iter(ids));

    clients[0].publish_with(KEY, "k", json!({ "n": 2 })).await.refuses(409, "idempotency_conflict", KEY);
    world.client("system1", ANY).publish_with(KEY, "k", note("other system")).await.is(200);
    world.client("app", INVOICE).publish_with(KEY, "k", invoice("other type")).await.is(200);
    let batch = async || {
        clients[0].posting("publish-batch").header(KEY, "b").body("[1, 2]").call().await.is(200).json()
    };
    assert_eq!(batch().await, batch().await);
    assert_eq!(clients[0].drain().await.len(), 3);
}

#[tokio::test]
async fn a_type_can_drop_repeats_of_publisher_source_and_id() {
    let site = Site::new("").await;
    site.write("schemas/any.v1.json", r#"{"x-deduplicate": true}"#);
    let world = site.start().await;
    let client = world.subscriber(json!({})).await;
    join_all((0..10).map(|_| client.publish_notes(["1", "2", "1"]))).await;
    assert_eq!(
        client.post("publish-batch", json!([note(2), note(3)])).await.json()["ids"],
        json!(["2", "3"])
    );
    assert_eq!(client.drain().await, ["1", "2", "3"]);

    client.publish(json!({ "metadata": { "id": "1", "source": "elsewhere" } })).await;
    world.client("system1", ANY).publish(json!({ "metadata": { "id": "2", "source": "app" } })).await;
    assert_eq!(client.drain().await, ["1", "2"]);
}

#[tokio::test]
async fn the_keys_of_a_commit_that_is_refused_for_another_cause_stay_free() {
    let world = World::new().await;
    let client = world.subscriber(json!({})).await;
    let home = "UPDATE postern.message_types SET topic_id = (SELECT id FROM postern.topics WHERE name = '{}') WHERE name = 'any.v1'";
    let taken = "INSERT INTO postern.scheduled (topic_id, size, deliver_at, type, envelopes, bodies)
        SELECT id, 0, '2999-01-01', 'any.v1', '', '' FROM postern.topics WHERE name = 'system'";
    world.database.execute(&format!("{}; {taken}", home.replace("{}", "system"))).await;
    client.publish_with(KEY, "k", note(1)).await.refuses(400, "invalid_request", "another topic");
    world.database.execute(&home.replace("{}", "messages")).await;
    client.publish_with(KEY, "k", note(1)).await.is(200);
    assert_eq!(client.drain().await, ["1"]);
}

#[tokio::test]
async fn a_key_is_forgotten_after_its_window_and_plain_publishes_store_none() {
    let world = World::with("deduplication_seconds = 1\nsweep_seconds = 1").await;
    let client = world.subscriber(json!({})).await;
    let keys = async || world.database.number("SELECT count(*) FROM postern.publish_keys").await;
    client.publish(note("plain")).await;
    assert_eq!(keys().await, 0);
    client.publish_with(KEY, "k", note(1)).await.is(200);
    until("the key is free again", async || client.publish_with(KEY, "k", note(2)).await.status == 200).await;
    assert_eq!(client.drain().await, ["plain", "1", "2"]);
    until("the key is removed", async || keys().await == 0).await;
}

#[tokio::test]
async fn a_cancelled_message_can_be_published_again_and_its_neighbours_cannot() {
    let site = Site::new("").await;
    site.write("schemas/any.v1.json", r#"{"x-deduplicate": true}"#);
    let world = site.start().await;
    let client = world.subscriber(json!({})).await;
    let from = |source: &str| json!({ "metadata": { "id": "moved", "source": source } });
    client.publish(from("delivered")).await;
    let due = (chrono::Utc::now() + chrono::Duration::days(1)).to_rfc3339();
    let batch = json!([from("café"), note("moved"), note("kept")]);
    client.posting("publish-batch").header("X-MessagingApi-DeliverAt", due).json(&batch).call().await.is(200);
    let cancelled = client.request(reqwest::Method::DELETE, "scheduled/moved").call().await;
    assert_eq!(cancelled.json()["cancelled"], 2);

    client.post("publish-batch", batch).await.is(200);
    client.publish(from("delivered")).await;
    assert_eq!(client.drain().await, ["moved"; 3]);
}
