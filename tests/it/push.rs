use std::collections::BTreeSet;

use axum::{body::Body, http::StatusCode, response::IntoResponse};
use reqwest::Method;

use crate::support::{
    client::{Call, http},
    endpoint::{Endpoint, Seen, status},
    push::{LOOPBACK, is_drained, to},
    *,
};

#[tokio::test]
async fn the_bare_message_arrives_with_its_headers_and_no_secret_is_shown() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let client = world.client("app", INVOICE);
    let settings = to(
        &endpoint,
        json!({ "headers": { "X-Api-Key": "hush", "X-Customer": { "from": "data.data.customerId" } } }),
    );
    let secret = client.subscribe(settings.clone()).await["signingSecret"].clone();
    assert_eq!(client.subscribe(settings).await["signingSecret"], secret);
    let body = format!("{:#}", invoice("1"));
    client
        .posting("publish")
        .header("x-ms-client-tracking-id", "run-7")
        .body(body.clone())
        .call()
        .await
        .is(200);

    let seen = endpoint.gets(1).await.remove(0);
    assert_eq!((&*seen.uri, &seen.body), ("/hook?sig=hush", &body));
    let headers = [
        "aeg-event-type",
        "aeg-subscription-name",
        "aeg-delivery-count",
        "x-ms-client-tracking-id",
        "x-api-key",
        "x-customer",
    ];
    assert_eq!(
        headers.map(|name| seen.header(name)),
        ["Notification", "DEFAULT", "0", "run-7", "hush", "C-1"]
    );
    is_drained(&client).await;
    let listed = client.status().await;
    assert_eq!(listed["subscriptionType"], "push");
    assert!(
        ![listed.to_string(), world.gateway.output()]
            .iter()
            .any(|text| text.contains("hush") || text.contains("whsec_")),
        "{listed}"
    );

    client.get("receive").await.refuses(400, "invalid_request", "pushed");
    client.subscribe(json!({ "push": null })).await;
    client.publish(invoice("2")).await;
    assert_eq!((client.drain().await, endpoint.seen().len()), (vec!["2".into()], 1));
}

#[tokio::test]
async fn each_subscription_retries_on_its_own_and_final_statuses_are_dead_letters() {
    let mut world = World::with(LOOPBACK).await;
    let flaky = Endpoint::start().await;
    let healthy = Endpoint::start().await;
    flaky.answer(|seen| match (seen.id(), seen.header("aeg-delivery-count")) {
        ("bad", _) => Some((StatusCode::BAD_REQUEST, b"no\0such \xff field".to_vec()).into_response()),
        ("moved", _) => Some((StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]).into_response()),
        ("endless", _) => Some(
            Body::from_stream(futures_util::stream::repeat_with(|| Ok::<_, String>([b'x'; 4096].to_vec())))
                .into_response(),
        ),
        (_, "0") => Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")]).into_response()),
        _ => status(204),
    });
    let client = world.subscriber(to(&flaky, json!({ "timeoutSeconds": 2 }))).await;
    client.subscribe(json!({ "maxDeliveryCount": 2 })).await;
    world.client("system1", ANY).subscribe(to(&healthy, json!({}))).await;
    client.publish_notes(["bad", "moved", "endless"]).await;
    until("two are dead letters", async || client.status().await["deadLetters"] == 2).await;
    let letters: Vec<_> = client
        .dead_letters()
        .await
        .iter()
        .map(|each| json!([each["messageId"], each["reason"], each["detail"], each["deliveryCount"]]))
        .collect();
    assert_eq!(
        letters,
        [json!(["bad", "rejected", "HTTP 400", 1]), json!(["moved", "too_many_deliveries", "HTTP 307", 2])]
    );

    client.publish(note("busy")).await;
    let failures = async || {
        client.status().await["pushHealth"]["recentFailures"]
            .as_array()
            .cloned()
            .filter(|failures| failures.len() == 4)
    };
    assert!(
        eventually("the failures are listed", failures)
            .await
            .iter()
            .any(|failure| failure["response"] == "no such \u{fffd} field" && failure["status"] == 400)
    );
    world.crash_and_restart().await;
    is_drained(&client).await;
    let busy: Vec<_> = flaky.seen().into_iter().filter(|seen| seen.id() == "busy").collect();
    assert_eq!((busy.len(), busy[0].header("webhook-id")), (2, busy[1].header("webhook-id")));
    assert!((busy[1].at - busy[0].at).as_millis() > 2900);
    assert!(flaky.seen().iter().all(|seen| seen.uri != "/elsewhere"));
    assert_eq!(healthy.seen().len(), 4);
}

#[tokio::test]
async fn a_failing_endpoint_is_probed_and_its_backlog_keeps_its_attempts() {
    let world = World::with(LOOPBACK).await;
    let failing = Endpoint::start().await;
    let hanging = Endpoint::start().await;
    failing.answer(|_| status(500));
    hanging.answer(|_| None);
    world
        .client("system1", ANY)
        .subscribe(to(&hanging, json!({ "maxConcurrency": 3, "timeoutSeconds": 200 })))
        .await;
    let client = world.subscriber(to(&failing, json!({ "maxConcurrency": 2 }))).await;
    client.publish_notes(0..200).await;
    until("it is seen as failing", async || client.status().await["pushHealth"]["state"] == "failing").await;
    let probes = failing.gets(failing.seen().len() + 2).await;
    assert!((probes[probes.len() - 1].at - probes[probes.len() - 2].at).as_millis() > 900);

    failing.answer(|_| status(200));
    is_drained(&client).await;
    let seen = failing.seen();
    assert_eq!(seen.iter().map(Seen::id).collect::<BTreeSet<_>>().len(), 200);
    assert!(
        seen.iter().filter(|seen| seen.header("aeg-delivery-count") == "1").count() < 20
            && client.dead_letters().await.is_empty()
    );
    assert_eq!(hanging.seen().len(), 3);
}

#[tokio::test]
async fn batches_order_and_rate_are_kept() {
    let world = World::with(LOOPBACK).await;
    let batched = Endpoint::start().await;
    let ordered = Endpoint::start().await;
    let client = world.client("app", ANY);
    for id in 0..7 {
        client.publish_with("X-MessagingApi-OrderingKey", "one", note(id)).await.is(200);
    }
    ordered.answer(|seen| {
        status(if (seen.id(), seen.header("aeg-delivery-count")) == ("2", "0") { 500 } else { 200 })
    });
    for (name, mut settings) in [
        ("batched", to(&batched, json!({ "maxBatchMessages": 3, "maxRate": 1 }))),
        ("ordered", to(&ordered, json!({}))),
    ] {
        (settings["startFrom"], settings["ordered"]) = (json!("earliest"), json!(name == "ordered"));
        client.with(&format!("subscription={name}")).subscribe(settings).await;
    }
    let batches = batched.gets(3).await;
    assert_eq!(
        batches.iter().map(Seen::json).collect::<Value>(),
        json!([[note(0), note(1), note(2)], [note(3), note(4), note(5)], [note(6)]])
    );
    assert!((batches[2].at - batches[0].at).as_millis() > 1000);
    assert_eq!(ordered.gets(8).await.iter().map(Seen::id).collect::<String>(), "01223456");
}

#[tokio::test]
async fn a_self_service_destination_must_be_public_https_also_when_it_is_called() {
    let mut world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let by_name = endpoint.url.replace("127.0.0.1", "localhost");
    let client = world.subscriber(json!({ "push": { "url": endpoint.url } })).await;
    client.with("subscription=named").subscribe(json!({ "push": { "url": by_name } })).await;
    world.set_settings("");
    world.crash_and_restart().await;
    client.publish(note(1)).await;
    let is_refused = |each: &Value| {
        each["pushHealth"]["recentFailures"][0]["response"]
            .as_str()
            .is_some_and(|text| text.contains("push.allowed_ips"))
    };
    until("both are refused as they connect", async || client.subscriptions().await.iter().all(is_refused))
        .await;
    assert!(endpoint.seen().is_empty());

    let port = endpoint.url.rsplit(':').next().unwrap();
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        client
            .post("subscribe", json!({ "push": { "url": format!("https://{host}:{port}/") } }))
            .await
            .refuses(400, "invalid_request", "push.allowed_ips");
    }
    let mistakes = [
        (json!({ "url": by_name, "operator": {} }), "settings file"),
        (json!({ "url": "file:///etc/hosts" }), "https"),
        (json!({ "url": by_name, "headers": { "aeg-event-type": "x" } }), "set by Postern"),
        (json!({ "url": by_name, "headers": { "X-A": "a\r\nX-B: b" } }), "control"),
    ];
    for (push, cause) in mistakes {
        client.post("subscribe", json!({ "push": push })).await.refuses(400, "invalid_request", cause);
    }
}

#[tokio::test]
async fn a_logic_app_pauses_by_delete_and_resumes_by_registering() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let client = world.client("app", ANY).with("subscription=my-workflow");
    let location =
        client.post("subscribe", to(&endpoint, json!({}))).await.is(201).header("location").to_owned();
    assert_eq!(location, format!("{}/message/{ANY}/webhook?subscription=my-workflow", world.gateway.url));
    http().request(Method::DELETE, &location).call().await.is(401);
    http()
        .request(Method::DELETE, &location)
        .bearer_auth(world.issuer.token("subject-app"))
        .call()
        .await
        .is(200);
    client.publish(note("while disabled")).await;
    assert_eq!(
        [&client.status().await["paused"], &client.status().await["backlog"]],
        [&json!(true), &json!(1)]
    );

    let renewed = Endpoint::start().await;
    client.subscribe(to(&renewed, json!({}))).await;
    assert_eq!((renewed.gets(1).await[0].id(), endpoint.seen().len()), ("while disabled", 0));
    client.subscribe(json!({ "paused": true })).await;
    assert_eq!(
        client.subscribe(to(&renewed, json!({}))).await["paused"],
        true,
        "registering does not undo a pause"
    );
}

#[tokio::test]
async fn pushing_stops_with_the_role_and_moves_when_a_gateway_dies() {
    let mut world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    let survivor = world.site.gateway().await;
    let client = world.client_of(&survivor, "app", ANY);
    let publisher = world.client_of(&survivor, "system1", ANY);
    for name in 0..6 {
        client
            .with(&format!("subscription=s{name}"))
            .subscribe(to(&endpoint, json!({ "timeoutSeconds": 1 })))
            .await;
    }
    publisher.publish(note(1)).await;
    is_drained(&client).await;
    world.set_systems(&[system("app", &[]), system("system1", &["publish_*"])]);
    for gateway in [&world.gateway, &survivor] {
        gateway.says("reloaded rbac.json").await;
    }
    publisher.publish(note(2)).await;
    until("the backlog has aged", async || {
        client.status().await["oldestMessageAgeSeconds"].as_u64() >= Some(2)
    })
    .await;
    assert_eq!(endpoint.seen().len(), 6);

    world.gateway.kill();
    world.set_systems(&usual_systems());
    assert_eq!(endpoint.gets(12).await.iter().filter(|seen| seen.id() == "2").count(), 6);
}
