//! Against a mock: nothing that takes these requests runs without Azure.

use aws_lc_rs::hmac;
use axum::{Json, response::IntoResponse};
use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::{
    endpoint::{Endpoint, status},
    push::LOOPBACK,
    *,
};

#[track_caller]
fn assert_signed_for(header: &str, resource: &str) {
    let fields = header.strip_prefix("SharedAccessSignature ").unwrap();
    let raw = |name: &str| fields.split('&').find_map(|field| field.strip_prefix(name)).unwrap();
    let decoded =
        |name: &str| percent_encoding::percent_decode_str(raw(name)).decode_utf8().unwrap().into_owned();
    let expected = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, b"a2V5="),
        format!("{}\n{}", raw("sr="), raw("se=")).as_bytes(),
    );
    assert_eq!(
        [decoded("sr="), decoded("sig="), decoded("skn=")],
        [resource.into(), STANDARD.encode(expected), "send".into()]
    );
    assert!(raw("se=").parse::<i64>().unwrap() > issuer::now());
}

#[tokio::test]
async fn service_bus_event_hubs_and_relay_get_signed_requests_with_properties() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|_| status(201));
    let client = world.client("app", INVOICE);
    let connection = format!("Endpoint={}/;SharedAccessKeyName=send;SharedAccessKey=a2V5=", endpoint.url);
    let headers = json!({ "Team": "ledger", "PartitionKey": { "from": "data.data.customerId" } });
    for handler in ["eventHub", "relay", "serviceBus"] {
        let push = json!({
            "handler": handler,
            "connectionString": connection,
            "entity": handler,
            "headers": headers,
            "format": "cloudEvents",
        });
        assert!(
            !client
                .with(&format!("subscription={handler}"))
                .subscribe(json!({ "push": push }))
                .await
                .to_string()
                .contains("a2V5")
        );
    }
    client.publish(invoice("1")).await;
    let mut seen = endpoint.gets(3).await;
    seen.sort_by(|left, right| left.uri.cmp(&right.uri));
    assert_eq!(
        seen.iter().map(|each| &each.uri).collect::<Vec<_>>(),
        ["/eventHub/messages?timeout=60&api-version=2014-01", "/relay", "/serviceBus/messages"]
    );

    for (request, entity) in [(&seen[0], "eventHub"), (&seen[2], "serviceBus")] {
        assert_signed_for(request.header("authorization"), &format!("{}/{entity}", endpoint.url));
        assert_eq!(request.header("content-type"), "application/vnd.microsoft.servicebus.json");
        let message = &request.json()[0];
        assert_eq!(
            serde_json::from_str::<Value>(message["Body"].as_str().unwrap()).unwrap()["data"],
            invoice("1")
        );
        assert_eq!(
            [
                &message["BrokerProperties"]["PartitionKey"],
                &message["UserProperties"]["Team"],
                &message["UserProperties"]["aeg-event-type"]
            ],
            ["C-1", "ledger", "Notification"]
        );
        assert_eq!(message["BrokerProperties"]["MessageId"].is_string(), entity == "serviceBus");
    }
    assert_signed_for(seen[1].header("servicebusauthorization"), &format!("{}/relay", endpoint.url));
}

#[tokio::test]
async fn a_function_gets_event_grid_events_under_the_delivery_identity() {
    let world = World::with(LOOPBACK).await;
    let function = Endpoint::start().await;
    let authority = Endpoint::start().await;
    authority.answer(|_| status(503));
    function.answer(|seen| {
        Some(
            json!({ "validationResponse": seen.json()[0]["data"]["validationCode"] })
                .to_string()
                .into_response(),
        )
    });
    let oauth = json!({
        "tokenUrl": authority.url,
        "clientId": "postern",
        "clientSecret": "hush:1",
        "scope": "api://fn/.default",
    });
    let url = format!("{}/runtime/webhooks/EventGrid?functionName=Book", function.url);
    let client =
        world.subscriber(json!({ "push": { "handler": "azureFunction", "url": url, "oauth": oauth } })).await;
    client.publish_notes(1..=2).await;
    let grant = authority.gets(1).await.remove(0);
    assert_eq!(grant.body, "grant_type=client_credentials&scope=api%3A%2F%2Ffn%2F.default");
    assert_eq!(grant.header("authorization"), format!("Basic {}", STANDARD.encode("postern:hush%3A1")));

    authority
        .answer(|_| Some(Json(json!({ "access_token": "granted", "expires_in": "3600" })).into_response()));
    let seen = function.gets(3).await;
    assert!(seen.iter().all(|each| each.header("authorization") == "Bearer granted"));
    assert_eq!(
        [
            seen[2].header("aeg-event-type"),
            seen[2].header("aeg-delivery-count"),
            seen[2].json()[0]["metadataVersion"].as_str().unwrap()
        ],
        ["Notification", "0", "1"]
    );
    assert!(!client.status().await.to_string().contains("hush"));
}

#[tokio::test]
async fn a_refused_token_is_replaced_and_costs_no_message() {
    let world = World::with(LOOPBACK).await;
    let authority = Endpoint::start().await;
    let endpoint = Endpoint::start().await;
    let mut issued = 0;
    authority.answer(move |_| {
        issued += 1;
        Some(axum::Json(json!({ "access_token": issued.to_string(), "expires_in": 3600 })).into_response())
    });
    endpoint.answer(|seen| status(if seen.header("authorization") == "Bearer 2" { 207 } else { 401 }));
    let oauth = json!({ "tokenUrl": authority.url, "clientId": "postern", "clientSecret": "hush" });
    let client = world
        .subscriber(json!({ "push": { "url": endpoint.url, "oauth": oauth, "firstRetrySeconds": 1 } }))
        .await;
    client.publish(note("a")).await;
    endpoint.gets(2).await;
    client.publish(note("b")).await;
    let seen = endpoint.gets(3).await;
    let seen: Vec<_> = seen.iter().map(|seen| (seen.id(), seen.header("authorization"))).collect();
    assert_eq!(seen, [("a", "Bearer 1"), ("a", "Bearer 2"), ("b", "Bearer 2")]);
    until("both are acknowledged", async || client.status().await["oldestMessageAgeSeconds"].is_null()).await;
    assert!(client.dead_letters().await.is_empty());
}

#[tokio::test]
async fn a_listing_neither_shows_an_echoed_secret_nor_can_be_sent_back() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|seen| {
        Some((axum::http::StatusCode::NOT_FOUND, format!("Cannot POST {}", seen.uri)).into_response())
    });
    let client = world
        .subscriber(json!({ "push": { "url": format!("{}/hush-path?code=hush-code", endpoint.url) } }))
        .await;
    client.publish(note("a")).await;
    let listed = eventually("the failure is listed", async || {
        Some(client.status().await).filter(|listed| listed.to_string().contains("Cannot POST"))
    })
    .await;
    assert!(!listed.to_string().contains("hush"), "{listed}");
    client.post("subscribe", json!({ "push": listed["push"] })).await.refuses(
        400,
        "invalid_request",
        "real values",
    );
}

#[tokio::test]
async fn every_azure_handler_presents_the_token_that_was_fetched_for_its_audience() {
    let world = World::with(LOOPBACK).await;
    let (authority, endpoint) = (Endpoint::start().await, Endpoint::start().await);
    authority.answer(|seen| {
        let is_asked_for = seen.body.contains("audience=https%3A%2F%2Fhub");
        if is_asked_for {
            Some(Json(json!({ "access_token": "granted" })).into_response())
        } else {
            status(400)
        }
    });
    let oauth = json!({ "tokenUrl": authority.url, "clientId": "id", "clientSecret": "hush", "audience": "https://hub" });
    let client = world.client("app", ANY);
    for (handler, key) in
        [("eventHub", "Endpoint"), ("serviceBus", "Endpoint"), ("storageQueue", "QueueEndpoint")]
    {
        let connection = format!("{key}={}", endpoint.url);
        let push =
            json!({ "handler": handler, "connectionString": connection, "entity": "e", "oauth": oauth });
        client.with(&format!("subscription={handler}")).subscribe(json!({ "push": push })).await;
    }
    client.publish(note(1)).await;
    assert!(endpoint.gets(3).await.iter().all(|seen| seen.header("authorization") == "Bearer granted"));
}

#[tokio::test]
async fn credentials_in_the_url_are_sent_as_basic_authorization_and_never_shown() {
    let world = World::with(LOOPBACK).await;
    let endpoint = Endpoint::start().await;
    endpoint.answer(|seen| {
        Some((axum::http::StatusCode::BAD_REQUEST, seen.header("authorization").to_owned()).into_response())
    });
    let url = endpoint.url.replace("//", "//ann:p%40ss@");
    let client = world.subscriber(json!({ "push": { "url": url } })).await;
    client.publish(note(1)).await;
    let encoded = STANDARD.encode("ann:p@ss");
    assert_eq!(endpoint.gets(1).await[0].header("authorization"), format!("Basic {encoded}"));
    let listed = async || Some(client.status().await.to_string()).filter(|listed| listed.contains("Basic"));
    assert!(!eventually("the failure is listed", listed).await.contains(&encoded));
}

#[tokio::test]
async fn a_push_setting_that_would_be_ignored_is_refused() {
    let world = World::with(LOOPBACK).await;
    let url = Endpoint::start().await.url;
    let with_user = url.replace("//", "//ann:pw@");
    let oauth = |url: &str| json!({ "tokenUrl": url, "clientId": "id", "clientSecret": "hush" });
    let queue = format!("QueueEndpoint={url};SharedAccessSignature=sig=1");
    let mistakes = [
        (json!({ "url": url, "oauth": oauth(&url), "headers": { "Authorization": "x" } }), "Authorization"),
        (json!({ "url": with_user, "oauth": oauth(&url) }), "Authorization"),
        (json!({ "url": url, "oauth": oauth(&with_user) }), "tokenUrl"),
        (json!({ "url": url, "entity": "orders" }), "entity"),
        (json!({ "url": url, "maxBatchMessages": 2, "headers": { "X-Id": { "from": "id" } } }), "batch"),
        (json!({ "url": url, "handler": "azureFunction", "format": "message" }), "format"),
        (
            json!({ "handler": "storageQueue", "connectionString": queue, "entity": "q", "headers": { "A": "b" } }),
            "headers",
        ),
    ];
    for (push, cause) in mistakes {
        let answer = world.client("app", ANY).post("subscribe", json!({ "push": push })).await;
        answer.refuses(400, "invalid_request", cause);
    }
}
