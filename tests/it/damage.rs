//! A journal that this build cannot read, because it is damaged or a newer build wrote it.

use crate::support::{
    endpoint::Endpoint,
    push::{LOOPBACK, to},
    *,
};

#[tokio::test]
async fn an_unreadable_journal_stops_only_its_own_subscription_and_is_reported() {
    let mut world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let broken = world.subscriber(to(&endpoint, json!({}))).await;
    broken.subscribe(json!({ "paused": true })).await;
    let healthy = broken.with("subscription=healthy");
    healthy.subscribe(json!({})).await;
    world.client("system1", ANY).subscribe(to(&endpoint, json!({}))).await;
    world.gateway.kill();
    let unknown_key = r"
        UPDATE postern.subscriptions SET settings = replace(settings::text, 'ordered', 'novelty')::json WHERE id = 1;
        UPDATE postern.journal SET body = decode(replace(encode(body, 'escape'), 'ordered', 'novelty'), 'escape')
        WHERE subscription_id = 1";
    world.database.execute(unknown_key).await;
    world.set_settings(&format!("sweep_seconds = 1\n[topics.messages]\nretention_seconds = 4\n{LOOPBACK}"));
    world.crash_and_restart().await;

    healthy.publish(note(1)).await;
    let listed = healthy.subscriptions().await;
    assert!(
        listed[0]["problem"].to_string().contains("journal") && listed[1]["problem"].is_null(),
        "{listed:?}"
    );
    let metrics = world.client("root", ANY).get("/metrics").await.text;
    for gauge in ["backlog", "stopped_subscriptions"] {
        let gauge =
            &format!(r#"{gauge}{{system="app",type="any.v1",subscription="default",topic="messages"}} 1"#);
        assert!(metrics.contains(gauge), "{metrics}");
    }
    assert_eq!(healthy.drain().await, ["1"]);
    endpoint.gets(1).await;
    broken.get("receive").await.refuses(503, "unavailable", "journal");
    let (is_content, report) = world.doctor(&world.database.url).await;
    assert!(!is_content && report.contains("app/any.v1/default"), "{report}");

    until("retention has run", async || world.database.number("SELECT count(*) FROM postern.log").await == 0)
        .await;
    broken.post("unsubscribe", json!({})).await.is(201);
    broken.subscribe(json!({})).await;
    broken.post("deadletters/redrive", json!({ "all": true })).await.is(200);
    assert_eq!(broken.drain().await, ["1"], "retention kept what it could not tell had been settled");
}
