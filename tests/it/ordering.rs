use crate::support::{
    client::{Call, ids},
    *,
};

#[tokio::test]
async fn one_key_goes_out_one_at_a_time_while_others_flow() {
    let mut world = World::new().await;
    let client = world.subscriber(json!({ "ordered": true })).await;
    client.publish_keyed(&["a1", "a2", "a3", "b1", "b2"]).await;
    client.publish_notes(["free1", "free2"]).await;
    let first = client.receive_all().await;
    assert_eq!(ids(&first), ["a1", "b1", "free1", "free2"]);

    client.with("delaySeconds=2").settle("release", &first[0]).await.is(200);
    client.acknowledge(&first[1]).await;
    world.crash_and_restart().await;
    let mut next = [client.receive().await, client.receive().await];
    next.sort_by(|left, right| left.id.cmp(&right.id));
    assert_eq!(ids(&next), ["a1", "b2"], "a2 waits behind a1's delay, and across the restart");
    assert!(client.is_empty().await);

    client.settle("reject", &next[0]).await.is(200);
    assert_eq!(client.drain().await, ["a2", "a3"], "a dead letter lets its key go on");
}

#[tokio::test]
async fn the_schema_names_the_key_and_ordering_can_be_turned_on_later() {
    let world = World::new().await;
    let client = world.client("app", INVOICE);
    client.subscribe(json!({})).await;
    let mut other_customer = invoice("3");
    other_customer["data"]["customerId"] = json!("C-2");
    client.post("publish-batch", json!([invoice("1"), invoice("2"), other_customer])).await.is(200);
    let first = client.receive().await;
    client.subscribe(json!({ "ordered": true })).await;
    assert_eq!(client.drain().await, ["3"]);

    let parked = client.park().await;
    client.acknowledge(&first).await;
    assert_eq!(parked.await.unwrap().received().id, "2");
}

#[tokio::test]
async fn a_lock_holds_its_key_back_even_after_retention_has_taken_its_message() {
    let mut world = World::with("sweep_seconds = 1\n[topics.messages]\nretention_seconds = 3").await;
    let client = world.subscriber(json!({ "ordered": true })).await;
    client.publish_keyed(&["a1"]).await;
    let first = client.receive().await;
    until("it is a dead letter", async || client.dead_letters().await.len() == 1).await;
    world.set_settings("");
    world.crash_and_restart().await;

    client.publish_keyed(&["a2", "b1"]).await;
    assert_eq!(client.drain().await, ["b1"]);
    client.settle("renew", &first).await.refuses(400, "lock_lost", "dead letter");
    client.acknowledge(&first).await;
    assert_eq!(client.drain().await, ["a2"]);
    assert!(client.dead_letters().await.is_empty());
}

#[tokio::test]
async fn a_redriven_message_takes_its_place_in_its_keys_order() {
    let world = World::new().await;
    let client = world.subscriber(json!({ "ordered": true })).await;
    client.publish_keyed(&["a1", "a2", "a3", "a4"]).await;
    for _ in 0..2 {
        client.settle("reject", &client.receive_all().await[0]).await.is(200);
    }
    let third = client.receive_all().await.remove(0);
    for letter in client.dead_letters().await.iter().rev() {
        client.post("deadletters/redrive", json!({ "ids": [letter["id"]] })).await.is(200);
        assert!(client.is_empty().await, "a3 is locked");
    }
    client.acknowledge(&third).await;
    assert_eq!(client.drain().await, ["a1", "a2", "a4"]);
}

#[tokio::test]
async fn a_message_never_overtakes_one_of_its_key_that_is_due_but_still_scheduled() {
    let world = World::new().await;
    let client = world.subscriber(json!({ "ordered": true })).await;
    let publish = async |id: &str, at: &str| {
        let request = || client.posting("publish").header("X-MessagingApi-OrderingKey", "a").json(&note(id));
        // The stall below also fails whatever shares its commit.
        until("it is accepted", async || {
            request().header("X-MessagingApi-DeliverAt", at).call().await.status == 200
        })
        .await;
    };
    // A slow way into the log stands in for a million messages that are due first.
    let slow = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not yet''; END';
                CREATE TRIGGER stall BEFORE DELETE ON postern.scheduled EXECUTE FUNCTION stall()";
    world.database.execute(slow).await;
    let due = chrono::Utc::now() + chrono::Duration::seconds(2);
    publish("1", &due.to_rfc3339()).await;
    until("it is due", async || chrono::Utc::now() > due + chrono::Duration::seconds(1)).await;
    publish("2", &(due + chrono::Duration::milliseconds(1)).to_rfc3339()).await;
    publish("3", "").await;
    world.database.execute("DROP TRIGGER stall ON postern.scheduled").await;
    let mut arrived = Vec::new();
    until("all have arrived", async || {
        arrived.extend(client.drain().await);
        arrived.len() == 3
    })
    .await;
    assert_eq!(arrived, ["1", "2", "3"]);
}
