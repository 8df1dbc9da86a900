//! `holdKeyOnDeadLetter`: a key waits for its dead letter.

use crate::support::{client::ids, *};

async fn holding(world: &World, more: Value) -> Client {
    let client = world.subscriber(json!({ "ordered": true, "holdKeyOnDeadLetter": true })).await;
    client.subscribe(more).await;
    client
}

#[tokio::test]
async fn a_key_waits_through_a_restart_until_its_dead_letter_is_redriven_and_settled() {
    let mut world = World::new().await;
    let client = holding(&world, json!({})).await;
    client.post("subscribe", json!({ "ordered": false })).await.refuses(
        400,
        "invalid_request",
        "needs ordered",
    );
    client.publish_keyed(&["a1", "a2", "b1"]).await;
    client.settle("reject", &client.receive().await).await.is(200);
    world.crash_and_restart().await;
    client.publish_keyed(&["a3"]).await;
    assert_eq!(client.drain().await, ["b1"]);
    let status = client.status().await;
    assert_eq!([&status["heldKeys"], &status["backlog"], &status["locked"]], [1, 2, 0]);

    client.post("deadletters/redrive", json!({ "all": true })).await.is(200);
    let again = client.receive_all().await;
    assert_eq!(ids(&again), ["a1"]);
    client.settle("reject", &again[0]).await.is(200);
    assert!(client.is_empty().await);
    client.post("deadletters/redrive", json!({ "all": true })).await.is(200);
    assert_eq!(client.drain().await, ["a1", "a2", "a3"]);
    assert_eq!(client.status().await["heldKeys"], 0);
}

#[tokio::test]
async fn a_key_is_freed_by_a_discard_a_late_acknowledgement_or_the_setting() {
    let world = World::new().await;
    let client = holding(&world, json!({ "maxDeliveryCount": 1 })).await;
    client.publish_keyed(&["a1", "b1", "c1", "a2", "b2", "c2"]).await;
    let first = client.get("receive-batch?lockSeconds=1").await.batch();
    until("the locks have run out", async || client.status().await["heldKeys"] == 3).await;
    assert!(client.is_empty().await);
    client.post("deadletters/discard?messageId=a1", json!({ "all": true })).await.is(200);
    assert_eq!(client.drain().await, ["a2"]);
    client.acknowledge(&first[1]).await;
    assert_eq!(client.drain().await, ["b2"]);
    client.subscribe(json!({ "holdKeyOnDeadLetter": false })).await;
    assert_eq!(client.drain().await, ["c2"]);
    assert_eq!(client.dead_letters().await.len(), 1);
}

#[tokio::test]
async fn a_message_that_expires_unread_holds_its_key_until_its_dead_letter_is_gone() {
    let world = World::with("sweep_seconds = 1").await;
    let client = holding(&world, json!({ "timeToLiveSeconds": 1 })).await;
    client.publish_keyed(&["a1", "a2"]).await;
    until("both have expired", async || client.status().await["deadLetters"] == 2).await;
    client.subscribe(json!({ "timeToLiveSeconds": null })).await;
    client.publish_keyed(&["a3"]).await;
    assert!(client.is_empty().await);
    world.database.execute("DELETE FROM postern.dead_letters").await;
    assert_eq!(client.receive().await.id, "a3");
}
