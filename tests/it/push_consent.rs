use axum::{
    Json,
    response::{IntoResponse, Response},
};

use crate::support::{
    client::{Call, http},
    endpoint::{Endpoint, Seen, status},
    push::LOOPBACK,
    *,
};

async fn is_in_state(client: &Client, state: &str) {
    until(&format!("the state is {state}"), async || client.status().await["pushHealth"]["state"] == state)
        .await;
}

#[tokio::test]
async fn an_endpoint_that_starts_later_is_validated_then() {
    let (world, port) = (World::with(LOOPBACK).await, cluster::free_port());
    let client = world
        .subscriber(json!({ "push": { "url": format!("http://127.0.0.1:{port}"), "format": "eventGrid" } }))
        .await;
    client.publish(note(1)).await;
    is_in_state(&client, "awaitingValidation").await;

    let endpoint = Endpoint::at(port).await;
    endpoint.answer(|seen| {
        Some(Json(json!({ "ValidationResponse": seen.json()[0]["data"]["validationCode"] })).into_response())
    });
    let seen = endpoint.gets(2).await;
    assert_eq!(
        [seen[0].header("aeg-event-type"), seen[1].header("aeg-event-type")],
        ["SubscriptionValidation", "Notification"]
    );
    assert_eq!([&seen[1].json()[0]["eventType"], &seen[1].json()[0]["data"]], [&json!(ANY), &note(1)]);
    assert_eq!(seen[1].header("aeg-delivery-count"), "0");
    is_in_state(&client, "active").await;
}

#[tokio::test]
async fn a_person_can_validate_by_url_and_consent_is_for_one_destination() {
    let world = World::with(LOOPBACK).await;
    let first = Endpoint::start().await;
    let second = Endpoint::start().await;
    let client = world.subscriber(json!({ "push": { "url": first.url, "format": "eventGrid" } })).await;
    client.publish(note(1)).await;
    let url = first.gets(1).await[0].json()[0]["data"]["validationUrl"].as_str().unwrap().to_owned();
    is_in_state(&client, "awaitingValidation").await;
    http().get(format!("{}/validate?id={}", world.gateway.url, uuid::Uuid::new_v4())).call().await.is(404);
    assert_eq!(first.seen().len(), 1);
    http().get(&url).call().await.is(200);
    assert_eq!(first.gets(2).await[1].id(), "1");

    client.subscribe(json!({ "push": { "url": second.url, "format": "eventGrid" } })).await;
    client.publish(note(2)).await;
    assert_eq!(second.gets(1).await[0].header("aeg-event-type"), "SubscriptionValidation");
    http().get(&url).call().await.is(404);
    assert_eq!(client.status().await["backlog"], 1);
}

#[tokio::test]
async fn cloud_events_need_the_allowed_origin_header() {
    let world = World::with(&format!("{LOOPBACK}\norigin = \"eventgrid.azure.net\"")).await;
    let endpoint = Endpoint::start().await;
    let client = world.subscriber(json!({ "push": { "url": endpoint.url, "format": "cloudEvents" } })).await;
    client.publish(note(1)).await;
    assert!(endpoint.gets(2).await.iter().all(|seen| seen.method == "OPTIONS"), "a 200 is not consent");

    endpoint.answer(|seen| {
        if seen.method == "OPTIONS" {
            Some([("webhook-allowed-origin", seen.header("webhook-request-origin"))].into_response())
        } else {
            status(200)
        }
    });
    let seen = eventually("the event arrives", async || {
        endpoint.seen().into_iter().find(|seen| seen.method == "POST")
    })
    .await;
    assert_eq!(
        [seen.header("content-type"), seen.header("origin")],
        ["application/cloudevents+json; charset=utf-8", "eventgrid.azure.net"]
    );
    assert_eq!(seen.json()["data"], note(1));
}

fn allowing(origin: &'static str, rate: &'static str) -> impl FnMut(&Seen) -> Option<Response> {
    move |_| Some([("webhook-allowed-origin", origin), ("webhook-allowed-rate", rate)].into_response())
}

#[tokio::test]
async fn consent_for_event_grids_origin_counts_where_the_endpoint_was_written_for_it() {
    let endpoint = Endpoint::start().await;
    endpoint.answer(allowing("eventgrid.azure.net", "*"));
    let url = &endpoint.url;
    let declared = format!(
        "[[subscriptions]]\nsystem = \"system1\"\ntype = \"{ANY}\"\npush = {{ url = \"{url}/declared\", format = \"cloud_events\" }}"
    );
    let world = World::with(&format!("{LOOPBACK}\n{declared}")).await;
    let function =
        json!({ "url": format!("{url}/function"), "format": "cloudEvents", "handler": "azureFunction" });
    world.client("system10", ANY).subscribe(json!({ "push": function })).await;
    let other = world.subscriber(json!({ "push": { "url": url, "format": "cloudEvents" } })).await;
    other.publish(note(1)).await;
    let posted = || endpoint.seen().into_iter().filter(|seen| seen.method == "POST").map(|seen| seen.uri);
    until("two have it", async || posted().count() == 2).await;
    assert!(posted().all(|uri| uri != "/"));

    let said = async || {
        other.status().await["pushHealth"]["recentFailures"][0]["response"].as_str().map(String::from)
    };
    let said = eventually("the reason is listed", said).await;
    assert!(said.contains("eventgrid.azure.net") && said.contains("push.origin"), "{said}");
}

#[tokio::test]
async fn the_rate_that_an_endpoint_allows_holds_across_restarts() {
    let mut world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(allowing("*", "60"));
    let client = world.subscriber(json!({ "push": { "url": endpoint.url, "format": "cloudEvents" } })).await;
    is_in_state(&client, "active").await;
    world.crash_and_restart().await;
    client.publish_notes(0..30).await;
    let seen = endpoint.gets(5).await;
    assert!((seen[4].at - seen[1].at).as_millis() > 2000, "four requests span three seconds");
}
