//! What alerts are built on.

use std::collections::BTreeSet;

use crate::support::{proxy::Mode, push::LOOPBACK, *};

async fn has(client: &Client, series: &[&str]) {
    for series in series {
        until(series, async || {
            client.get("/metrics").await.is(200).text.lines().any(|line| line == format!("postern_{series}"))
        })
        .await;
    }
}

fn of(gauge: &str, subscription: &str, value: u32) -> String {
    format!(r#"{gauge}{{system="app",type="any.v1",subscription="{subscription}",topic="messages"}} {value}"#)
}

#[tokio::test]
async fn metrics_name_what_is_wrong_and_outlast_the_database() {
    let site = Site::new(&format!("{LOOPBACK}\n[limits]\nsubscriptions_per_system = 2")).await;
    let proxy = proxy::Proxy::start(&site.database.url).await;
    let gateway = site.gateway_via(&proxy.url(&site.database.name)).await;
    let [client, admin] = ["app", "root"].map(|system| site.client_of(&gateway, system, ANY));
    client.subscribe(json!({})).await;
    client
        .with("subscription=hook")
        .subscribe(json!({ "push": { "url": format!("http://127.0.0.1:{}", cluster::free_port()) } }))
        .await;
    client.with("subscription=third").post("subscribe", json!({})).await.is(409);
    client.publish_notes(1..=3).await;
    client.settle("reject", &client.receive().await).await.is(200);
    client.post("deadletters/discard", json!({ "all": true })).await.is(200);
    client.settle("reject", &client.receive().await).await.is(200);
    site.client_of(&gateway, "app", INVOICE).post("publish", json!({})).await.is(400);
    for number in 0..3 {
        site.client_of(&gateway, "app", &format!("made-up.{number}"))
            .post("publish", json!({}))
            .await
            .is(404);
    }
    let levels = [
        of("backlog", "default", 1),
        of("dead_letters", "default", 1),
        of("dead_lettered_total", "default", 2),
        of("push_failing", "hook", 1),
    ];
    let levels = levels.each_ref().map(String::as_str);
    has(&admin, &levels).await;
    has(
        &admin,
        &[
            "database_up 1",
            r#"refusals_total{code="schema_violation",system="app",type="invoice.booked.v1"} 1"#,
            r#"refusals_total{code="unknown_type",system="app",type=""} 3"#,
            r#"limit_reached_total{limit="subscriptions_per_system"} 1"#,
            r#"limit_reached_total{limit="pending_bytes"} 0"#,
        ],
    )
    .await;

    let page = admin.get("/metrics").await.text;
    let rules = include_str!("../../deploy/helm/alerts.yaml")
        .split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    let used = BTreeSet::from_iter(
        rules.filter(|word| word.starts_with("postern_") && !word.starts_with("postern_outbox")),
    );
    assert!(used.len() > 5 && used.iter().all(|name| page.contains(&format!("\n{name}"))), "{used:?}");

    proxy.set(Mode::Silent);
    has(&admin, &["database_up 0"]).await;
    let page = admin.get("/metrics").await.text;
    assert!(levels.iter().all(|level| page.contains(level)), "{page}");
}
