use crate::support::{push::LOOPBACK, *};

#[tokio::test]
async fn postern_tells_what_happens_to_subscriptions_and_contracts() {
    let site = Site::new(LOOPBACK).await;
    site.set_systems(&[usual_systems(), vec![system("watcher", &["subscribe_postern.*"])]].concat());
    let world = site.start().await;
    let _second_gateway = world.site.gateway().await;
    let kinds = [
        "subscription.created",
        "deadletter.created",
        "subscription.removed",
        "subscription.expired",
        "subscription.failing",
        "contract.changed",
    ];
    let watchers = kinds.map(|kind| world.client("watcher", &format!("postern.{kind}.v1")));
    for watcher in &watchers {
        watcher.subscribe(json!({})).await;
    }
    let client = world.subscriber(json!({})).await;
    client.publish(json!({ "text": "confidential" })).await;
    client.with("reason=confidential").settle("reject", &client.receive().await).await.is(200);
    client.post("unsubscribe", json!({})).await.is(201);
    let push = json!({ "url": format!("http://127.0.0.1:{}", cluster::free_port()) });
    client.subscribe(json!({ "push": push })).await;
    client.publish_notes(0..5).await;
    world.write("schemas/new.v1.json", "{}");

    let about =
        json!({ "system": "app", "topic": "messages", "messageType": ANY, "subscription": "default" });
    let mut dead = about.clone();
    (dead["reason"], dead["count"]) = (json!("rejected"), json!(1));
    let changed = json!({ "messageType": "new.v1", "change": "added" });
    for (index, expected) in [(0, &about), (1, &dead), (2, &about), (4, &about), (5, &changed), (3, &about)] {
        if kinds[index] == "subscription.expired" {
            client
                .subscribe(
                    json!({ "expiresAt": (chrono::Utc::now() + chrono::Duration::seconds(2)).to_rfc3339() }),
                )
                .await;
        }
        let answer = watchers[index].get("receive?waitSeconds=30").await.is(200);
        assert_eq!(&answer.json()["data"], expected, "{}", kinds[index]);
        watchers[index].settle("reject", &answer.received()).await.is(200);
    }
    for index in [1, 5] {
        watchers[index].get("receive?waitSeconds=2").await.is(202);
    }
    world.client("app", "postern.contract.changed.v1").post("publish", json!({})).await.refuses(
        403,
        "missing_role",
        "Only Postern",
    );
}

#[tokio::test]
async fn only_a_role_that_names_them_reaches_system_events() {
    let site = Site::new("").await;
    site.set_systems(&[system("app", &["subscribe_*", "subscribe_post*"])]);
    let world = site.start().await;
    let client = world.client("app", "postern.subscription.created.v1");
    let refusal =
        client.post("subscribe", json!({})).await.refuses(403, "missing_role", "subscribe_postern.*");
    assert!(!refusal.to_string().contains("subscribe_*"), "{refusal}");
    client.get("retained").await.is(403);
    assert!(!client.get("/types").await.is(200).text.contains("postern."));
}

#[tokio::test]
async fn one_incident_raises_a_few_events_that_count_every_dead_letter() {
    let site = Site::new("").await;
    site.set_systems(&[system("app", &["publish_*", "subscribe_*", "subscribe_postern.*"])]);
    let world = site.start().await;
    let _second_gateway = world.gateway().await;
    let (client, watcher) =
        (world.subscriber(json!({})).await, world.client("app", "postern.deadletter.created.v1"));
    watcher.subscribe(json!({ "lockSeconds": 600 })).await;
    client.publish_notes(0..100).await;
    for message in client.receive_all().await {
        client.settle("reject", &message).await.is(200);
    }
    let mut counts = Vec::new();
    while counts.iter().sum::<u64>() < 100 {
        counts.push(
            watcher.get("receive?waitSeconds=60").await.is(200).json()["data"]["count"].as_u64().unwrap(),
        );
    }
    assert!(counts.len() <= 3 && counts.iter().sum::<u64>() == 100, "{counts:?}");
}
