//! Event Grid's wire formats.

use reqwest::RequestBuilder;

use crate::support::{
    client::{Call, http},
    event_grid::*,
    *,
};

#[tokio::test]
async fn all_three_cloud_event_modes_come_back_whole() {
    let world = World::with(TOPICS).await;
    let mut structured = cloud_event("1", "Order \"Created\"", json!({ "total": 50 }));
    (structured["tenant"], structured["attempt"], structured["datacontenttype"]) =
        (json!("blå"), json!(2), json!("application/vnd.order+json"));
    let binary =
        json!({ "specversion": "1.0", "id": "2", "source": "/shop", "type": "Blob", "data_base64": "AP8=" });
    let publish = || keyed(&world, "Orders:publish?api-version=2024-06-01");
    assert_eq!(
        publish()
            .header("content-type", "application/cloudevents+json")
            .body(structured.to_string())
            .call()
            .await
            .is(200)
            .text,
        "{}"
    );
    publish()
        .header("content-type", "application/cloudevents-batch+json")
        .body(json!([binary]).to_string())
        .call()
        .await
        .is(200);
    for (id, content_type, body) in
        [("3", "application/json", &b"{\"total\": 11}"[..]), ("4", "image/png", &[0, 255])]
    {
        let headers = [
            ("ce-specversion", "1.0"),
            ("ce-id", id),
            ("ce-source", "/shop"),
            ("ce-type", "Binary"),
            ("ce-tenant", "bl%C3%A5"),
            ("content-type", content_type),
        ];
        headers
            .iter()
            .fold(publish(), |request, (name, value)| request.header(*name, *value))
            .body(body)
            .call()
            .await
            .is(200);
    }

    let all = receive(keyed(&world, "orders/eventsubscriptions/all:receive?maxEvents=100")).await;
    assert_eq!([&all[0]["event"], &all[1]["event"]], [&structured, &binary]);
    assert_eq!(
        [&all[2]["event"]["data"]["total"], &all[2]["event"]["tenant"], &all[3]["event"]["data_base64"]],
        [&json!(11), &json!("blå"), &json!("AP8=")]
    );
    let large = receive(keyed(&world, "orders/eventsubscriptions/LARGE:receive?maxEvents=100")).await;
    assert_eq!(large.iter().map(|each| &each["event"]["id"]).collect::<Vec<_>>(), ["1", "3"]);
}

#[tokio::test]
async fn settlement_answers_per_token_as_azure_does() {
    let world = World::with(TOPICS).await;
    let events: Value = ["a", "b", "c"].map(|id| cloud_event(id, "T", json!(1))).into();
    keyed(&world, "orders:publish").json(&events).call().await.is(200);
    let tokens: Vec<_> = receive(keyed(&world, "orders/eventsubscriptions/all:receive?maxEvents=3"))
        .await
        .iter()
        .map(|each| each["brokerProperties"]["lockToken"].clone())
        .collect();
    let settle = async |action: &str, tokens: Value| {
        keyed(&world, &format!("orders/eventsubscriptions/all:{action}"))
            .json(&json!({ "lockTokens": tokens }))
            .call()
            .await
    };

    assert_eq!(
        settle("renewLock?api-version=2023-10-01-preview", json!(tokens)).await.json(),
        json!({ "failedLockTokens": [], "succeededLockTokens": tokens })
    );
    for (action, token) in
        ["acknowledge?api-version=2023-11-01", "release", "reject"].into_iter().zip(&tokens)
    {
        assert_eq!(settle(action, json!([token])).await.json()["succeededLockTokens"], json!([token]));
    }
    let failed =
        settle("acknowledge?api-version=2023-06-01-preview", json!([tokens[0], "junk"])).await.is(200).json()
            ["failedLockTokens"]
            .take();
    assert_eq!(
        [&failed[0]["error"]["code"], &failed[0]["errorCode"], &failed[1]["error"]["code"]],
        ["TokenLost", "TokenLost", "BadToken"]
    );
    let again = receive(keyed(&world, "orders/eventsubscriptions/all:receive?maxEvents=3")).await;
    assert_eq!(
        (again.len(), &again[0]["event"]["id"], &again[0]["brokerProperties"]["deliveryCount"]),
        (1, &json!("b"), &json!(2))
    );
    let dead = http()
        .get(format!("{}/topics/orders/eventsubscriptions/all/deadletters", world.gateway.url))
        .header("aeg-sas-key", KEY)
        .call()
        .await;
    assert_eq!(dead.json()["deadLetters"][0]["message"]["id"], "c");

    assert_refused(
        settle("release?releaseDelayInSeconds=7", json!([])).await,
        400,
        "BadRequest",
        "releaseDelayInSeconds",
    );
    assert_refused(settle("receive?maxEvents=101", json!([])).await, 400, "BadRequest", "maxEvents");
    assert_refused(
        settle("receive?api-version=2020-01-01", json!([])).await,
        400,
        "BadRequest",
        "Unknown api version",
    );
    assert_refused(
        keyed(&world, "orders/eventsubscriptions/none:receive").call().await,
        404,
        "NotFound",
        "no such subscription",
    );
}

#[tokio::test]
async fn a_custom_topic_takes_both_schemas_and_refuses_as_azure_does() {
    let world = World::with(TOPICS).await;
    let publish = async |body: Value| {
        post(&world, "orders/API/events/?api-version=2018-01-01")
            .header("aeg-sas-key", KEY)
            .json(&body)
            .call()
            .await
    };
    assert_eq!(publish(json!([grid_event("1")])).await.is(200).text, "");
    publish(cloud_event("2", "T", Value::Null)).await.is(200);
    let event =
        receive(keyed(&world, "orders/eventsubscriptions/all:receive")).await.remove(0)["event"].take();
    assert_eq!(
        [&event["type"], &event["time"], &event["subject"], &event["dataversion"]],
        ["Order.Created", "2030-01-02T15:04:05Z", "/o/1", "2.0"]
    );
    assert!(event["source"].as_str().unwrap().ends_with("/topics/orders"));

    let with = |mut event: Value, key: &str, value: Value| {
        event[key] = value;
        json!([grid_event("fine"), event])
    };
    let mistakes = [
        (json!([]), "no events"),
        (with(grid_event("x"), "subject", json!(" ")), "subject"),
        (with(grid_event("x"), "eventTime", json!("soon")), "eventTime"),
        (with(grid_event("x"), "colour", json!("red")), "colour"),
        (with(cloud_event("x", "T", json!(1)), "Tenant", json!("a")), "Tenant"),
        (with(cloud_event("x", "T", json!(1)), "data_base64", json!("AA==")), "both"),
        (with(cloud_event("x", "T", json!(1)), "source", Value::Null), "source"),
        (with(cloud_event("x", "T", json!(1)), "type", json!("a\nb")), "control"),
    ];
    for (body, cause) in mistakes {
        assert_refused(publish(body).await, 400, "BadRequest", cause);
    }
    assert_refused(
        publish(with(grid_event("x"), "data", json!("x".repeat(1_049_600)))).await,
        413,
        "RequestEntityTooLarge",
        "event_bytes",
    );
    assert_refused(
        publish(json!(vec![cloud_event("x", "T", json!("x".repeat(800_000))); 2])).await,
        413,
        "RequestEntityTooLarge",
        "1536000",
    );
    assert_refused(
        post(&world, "orders/api/events?api-version=1").call().await,
        400,
        "UnsupportedApiVersion",
        "2018-01-01",
    );
    assert_refused(
        post(&world, "free/api/events").json(&cloud_event("x", "T", json!(1))).call().await,
        400,
        "BadRequest",
        "Event Grid schema",
    );
    assert_refused(
        post(&world, "off/api/events").json(&grid_event("x")).call().await,
        404,
        "NotFound",
        "disabled",
    );
    post(&world, "free/api/events").json(&grid_event("x")).call().await.is(200);
    assert_eq!(world.database.number("SELECT count(*) FROM postern.messages").await, 3);
}

fn binary(world: &World, headers: &[(&str, &str)]) -> RequestBuilder {
    let required = [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "/shop"), ("ce-type", "Blob")];
    let add = |request: RequestBuilder, (name, value): &(&str, &str)| request.header(*name, *value);
    required.iter().chain(headers).fold(keyed(world, "orders:publish"), add)
}

async fn next_event(world: &World) -> Value {
    receive(keyed(world, "orders/eventsubscriptions/all:receive")).await.remove(0)["event"].take()
}

#[tokio::test]
async fn binary_modes_headers_are_unquoted_and_decoded_exactly() {
    let world = World::with(TOPICS).await;
    assert_refused(binary(&world, &[("ce-subject", "caf%E9")]).call().await, 400, "BadRequest", "ce-subject");
    assert_refused(binary(&world, &[("ce-id", "2")]).call().await, 400, "BadRequest", "twice");
    for (sent, meant) in [(r#""a b""#, "a b"), (r#""a \"b\" %25""#, r#"a "b" %"#), ("%22a%22", r#""a""#)] {
        binary(&world, &[("ce-subject", sent)]).call().await.is(200);
        assert_eq!(next_event(&world).await["subject"], meant);
    }
}

#[tokio::test]
async fn an_extension_that_is_no_32_bit_integer_is_carried_as_a_string() {
    let world = World::with(TOPICS).await;
    let mut event = cloud_event("1", "Order", json!({}));
    (event["ratio"], event["millis"], event["least"]) =
        (json!(1.5), json!(1_700_000_000_000_i64), json!(i32::MIN));
    keyed(&world, "orders:publish").json(&event).call().await.is(200);
    (event["ratio"], event["millis"]) = (json!("1.5"), json!("1700000000000"));
    event["datacontenttype"] = json!("application/json");
    assert_eq!(next_event(&world).await, event);
}

#[tokio::test]
async fn a_time_on_a_whole_minute_may_leave_out_its_seconds() {
    let world = World::with(TOPICS).await;
    let (mut cloud, mut grid) = (cloud_event("1", "Order", json!({})), grid_event("2"));
    (cloud["time"], grid["eventTime"]) = (json!("2030-01-02T15:04+01:00"), json!("2030-01-02T15:04"));
    for (event, meant) in [(cloud, "2030-01-02T15:04:00+01:00"), (grid, "2030-01-02T15:04:00Z")] {
        keyed(&world, "orders/api/events").json(&[event]).call().await.is(200);
        assert_eq!(next_event(&world).await["time"], meant);
    }
    let client = world.subscriber(json!({ "expiresAt": "2200-01-02T15:04Z" })).await;
    assert_eq!(client.status().await["expiresAt"], "2200-01-02T15:04:00Z");
}

#[tokio::test]
async fn binary_events_count_against_the_size_of_a_receive() {
    let world = World::with(&format!("[limits]\nmessage_bytes = 1000\nbatch_bytes = 50000\n{TOPICS}")).await;
    for _ in 0..4 {
        binary(&world, &[]).body(vec![0; 15_000]).call().await.is(200);
    }
    assert_eq!(receive(keyed(&world, "orders/eventsubscriptions/all:receive?maxEvents=100")).await.len(), 2);
}
