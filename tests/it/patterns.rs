//! One subscription, and one order, over several types.

use crate::support::{
    endpoint::Endpoint,
    push::{LOOPBACK, to},
    *,
};

const ORDERS: &str = "order.*";

fn only(types: &[&str]) -> Value {
    json!({ "filter": { "includedEventTypes": types } })
}

#[tokio::test]
async fn an_ordering_key_holds_across_types_and_each_message_says_its_type() {
    let world = World::new().await;
    let client = world.client("app", ORDERS);
    assert_eq!(client.subscribe(json!({ "ordered": true })).await["messageType"], ORDERS);
    let parked = client.park().await;
    let stored = client.post("publish-batch", typed([placed(1, "C"), cancelled(1), cancelled(2)])).await;
    assert_eq!(stored.is(200).json()["ids"], json!(["1 placed", "1 cancelled", "2 cancelled"]));
    world.client("app", ANY).publish(note("other")).await;

    let first = parked.await.unwrap();
    assert_eq!(first.header("x-messagingapi-messagetype"), PLACED);
    let batch = client.get("receive-batch?waitSeconds=0").await.json();
    assert_eq!(
        (&batch["messages"][0]["id"], &batch["messages"][0]["type"]),
        (&json!("2 cancelled"), &json!(CANCELLED))
    );
    assert_eq!(client.status().await["backlog"], 1);
    client.acknowledge(&first.received()).await;
    client.settle("reject", &client.receive().await).await.is(200);
    assert_eq!(client.dead_letters().await[0]["type"], CANCELLED);
    let retained = client.get("retained?limit=2&before=3").await.json();
    assert_eq!(
        Vec::from_iter([0, 1].map(|index| &retained["messages"][index]["id"])),
        ["1 cancelled", "1 placed"]
    );
    assert_eq!(
        client.get("/trace?id=1 cancelled").await.json()["messages"][0]["subscriptions"][0]["state"],
        "deadLetter"
    );

    world.write("schemas/order.shipped.v1.json", "{}");
    let later = world.client("app", "order.shipped.v1");
    until("the new type is in force", async || later.post("publish", note("shipped")).await.status == 200)
        .await;
    let events = client.post("/topics/messages/eventsubscriptions/order.*:receive", json!({})).await;
    assert_eq!(events.is(200).json()["value"][0]["event"]["type"], "order.shipped.v1");
}

#[tokio::test]
async fn a_backlog_among_other_types_is_counted_and_read_in_order_from_the_database() {
    let mut world = World::new().await;
    let (orders, all) = (world.client("app", ORDERS), world.client("app", "*"));
    orders.subscribe(json!({})).await;
    all.subscribe(only(&[CANCELLED, INVOICE])).await;
    let (mut of_orders, mut included) = (Vec::new(), Vec::new());
    for round in 0..4 {
        // One type is common and one is rare, so that they are not read equally far.
        let some = (0..300).map(|index| {
            if index % 97 == 0 { placed(round * 300 + index, "C") } else { cancelled(round * 300 + index) }
        });
        let mixed: Vec<_> = some.flat_map(|order| [order, invoice(&round.to_string())]).collect();
        let id = |message: &Value| message["metadata"]["id"].as_str().unwrap().to_owned();
        of_orders.extend(mixed.iter().step_by(2).map(id));
        included.extend(mixed.iter().filter(|message| message["metadata"]["type"] != PLACED).map(id));
        all.post("publish-batch", typed(mixed)).await.is(200);
        world.client("app", ANY).publish_notes(0..9000).await;
    }
    world.crash_and_restart().await;
    let backlogs = Vec::from_iter(all.subscriptions().await.iter().map(|each| each["backlog"].clone()));
    assert_eq!(backlogs, [included.len(), of_orders.len()]);
    assert_eq!(orders.drain().await, of_orders);
    assert_eq!(all.drain().await, included);
}

#[tokio::test]
async fn a_subscription_that_loses_a_role_stops_and_neither_skips_nor_leaks() {
    let world = World::new().await;
    let set_roles = async |roles: &[&str], stops: bool, client: &Client| {
        world.set_systems(&[system("app", &["publish_*"]), system("part", roles)]);
        let has_settled = async || {
            client
                .get("/subscriptions")
                .await
                .json()
                .get(0)
                .map_or(!stops, |each| each["problem"].is_string() == stops)
        };
        until("the roles are in force", async || {
            client.get("/types").await.json().as_array().is_some_and(|types| types.len() == roles.len())
                && has_settled().await
        })
        .await;
    };
    let (publisher, client) = (world.client("app", ORDERS), world.client("part", ORDERS));
    let both = ["subscribe_order.placed.v1", "subscribe_order.cancelled.v1"];
    set_roles(&both, false, &client).await;
    client.post("subscribe", json!({})).await.refuses(403, "missing_role", "includedEventTypes");
    world.client("part", "*").post("subscribe", only(&[PLACED, INVOICE])).await.refuses(
        403,
        "missing_role",
        INVOICE,
    );
    client.subscribe(only(&[PLACED, CANCELLED])).await;
    client.subscribe(json!({ "lockSeconds": 30 })).await;
    client.post("subscribe", json!({ "filter": null })).await.refuses(
        403,
        "missing_role",
        "subscribe_order.*",
    );
    publisher.post("publish-batch", typed([cancelled(1), cancelled(2)])).await.is(200);
    client.settle("reject", &client.receive().await).await.is(200);
    let begun = client.receive().await;

    let parked = client.park().await;
    set_roles(&both[..1], true, &client).await;
    parked.await.unwrap().refuses(403, "missing_role", CANCELLED);
    publisher.post("publish-batch", typed([cancelled(3), placed(4, "C")])).await.is(200);
    client.get("receive?waitSeconds=0").await.refuses(403, "missing_role", CANCELLED);
    assert!(client.dead_letters().await.is_empty());
    client.get("retained").await.is(403);

    set_roles(&both, false, &client).await;
    let resumed = client.receive_all().await;
    assert_eq!(
        Vec::from_iter(resumed.iter().map(|each| (&*each.id, each.delivery_count))),
        [("3 cancelled", 1), ("4 placed", 1)]
    );
    set_roles(&both[..1], true, &client).await;
    client.subscribe(only(&[PLACED])).await;
    client.settle("release", &begun).await.is(200);
    assert!(client.is_empty().await);
    assert_eq!(client.status().await["deadLetters"], 2);
}

#[tokio::test]
async fn a_pattern_names_types_of_one_topic_and_keeps_that_topic() {
    let world = World::with("[topics.returns]\ntypes = [\"order.returned.*\"]").await;
    let client = world.client("app", ORDERS);
    world.client("app", "ordr.*").post("subscribe", json!({})).await.refuses(404, "unknown_type", "ordr.*");
    world.client("app", "*.v1").post("subscribe", json!({})).await.refuses(400, "invalid_request", "prefix");
    client.post("subscribe", only(&["Order.Placed.v1"])).await.refuses(
        400,
        "invalid_request",
        "spelled exactly",
    );
    let on =
        |key: &str| json!({ "filter": { "advancedFilters": [{ "operatorType": "IsNotNull", "key": key }] } });
    client.post("subscribe", on("data.data.totl")).await.refuses(400, "invalid_request", "totl");
    client.subscribe(on("data.data.total")).await;

    world.write("schemas/order.returned.v1.json", "{}");
    let returned = json!([{ "type": "order.returned.v1", "message": note("returned") }]);
    until("the new type is in force", async || {
        client.post("publish-batch", returned.clone()).await.status == 200
    })
    .await;
    client.post("publish", typed([placed(1, "C")])[0].take()).await.is(200);
    assert_eq!(client.drain().await, ["1 placed"]);
    let second = client.with("subscription=second");
    second.post("subscribe", json!({})).await.refuses(400, "invalid_request", "messages, returns");
    second.post("subscribe?topic=postern", json!({})).await.refuses(404, "unknown_type", "messages, returns");
    second.with("topic=returns").subscribe(json!({ "startFrom": "earliest" })).await;
    assert_eq!(second.drain().await, ["returned"]);
    second.post("unsubscribe?topic=returns", json!({})).await.is(201);
    let spanning = json!([returned[0], typed([cancelled(1)])[0]]);
    client.post("publish-batch", spanning).await.refuses(400, "invalid_request", "share a topic");
}

#[tokio::test]
async fn a_mixed_batch_is_stored_whole_or_not_at_all() {
    let world = World::new().await;
    world.set_systems(&[system("app", &["publish_order.placed.v1", "publish_invoice.*", "subscribe_*"])]);
    let client = world.client("app", ORDERS);
    until("the roles are in force", async || {
        world.client("root", ANY).get("/subscriptions").await.status == 403
    })
    .await;
    client.subscribe(json!({})).await;
    let mut invalid = placed(2, "C");
    invalid["data"]["total"] = "1".into();
    let refusal = client.post("publish-batch", typed([placed(1, "C"), invalid])).await.refuses(
        400,
        "schema_violation",
        PLACED,
    );
    assert_eq!(refusal["violations"][0]["path"], "/1/message/data/total");
    client.post("publish-batch", typed([placed(1, "C"), cancelled(1)])).await.refuses(
        403,
        "missing_role",
        "Message 1",
    );
    client.post("publish-batch", typed([invoice("1")])).await.refuses(
        400,
        "invalid_request",
        "does not match order.*",
    );
    client.post("publish-batch", json!([placed(1, "C")])).await.refuses(400, "invalid_request", "\"type\"");
    assert!(client.is_empty().await);
    until("the refusal is found by its id", async || {
        client.get("/trace?id=2 placed").await.json()["refusals"][0].is_object()
    })
    .await;
}

#[tokio::test]
async fn a_declared_pattern_is_pushed_with_one_type_to_a_request() {
    let endpoint = Endpoint::start().await;
    let url = to(&endpoint, json!({}))["push"]["url"].take();
    let declared = format!(
        "[[subscriptions]]\nsystem = \"app\"\ntype = \"order.*\"\npush = {{ url = {url}, max_batch_messages = 10, max_concurrency = 1 }}"
    );
    let world = World::with(&format!("{LOOPBACK}\n{declared}")).await;
    world
        .client("app", ORDERS)
        .post("publish-batch", typed([placed(1, "C"), placed(2, "C"), cancelled(1)]))
        .await
        .is(200);
    let seen = endpoint.gets(2).await;
    let requests = seen
        .iter()
        .map(|each| (each.header("x-messagingapi-messagetype"), each.json().as_array().unwrap().len()));
    assert_eq!(Vec::from_iter(requests), [(PLACED, 2), (CANCELLED, 1)]);
}

#[tokio::test]
async fn the_documents_describe_a_pattern_as_a_union() {
    let world = World::new().await;
    let client = world.client("app", ORDERS);
    let openapi = client.get("/openapi.json").await.json();
    let answer = &openapi["paths"]["/message/order.*/receive"]["get"]["responses"]["200"]["content"]["application/json"];
    let union = openapi.pointer(&answer["schema"]["$ref"].as_str().unwrap()[1..]).unwrap();
    let names = ["OrderCancelledV1", "OrderPlacedV1AsReceived"]
        .map(|name| json!({ "$ref": format!("#/components/schemas/{name}") }));
    assert_eq!(union["anyOf"], json!(names));
    assert!(openapi["paths"]["/message/*/publish-batch"].is_object());
    let asyncapi = client.get("/asyncapi.json").await.json();
    assert_eq!(asyncapi["channels"]["receiveOrderAny"]["messages"].as_object().unwrap().len(), 2);
    let connector = client.get("/connector.json?types=order.*").await.json();
    assert_eq!(connector["paths"]["/message/order.*/receive"]["get"]["x-ms-trigger"], "single");
    let data = &connector["definitions"]["OrderAny"]["properties"]["data"];
    assert!(
        data["properties"]["reason"].is_object()
            && data["properties"]["total"].is_object()
            && data["required"].is_null(),
        "{data}"
    );
}
