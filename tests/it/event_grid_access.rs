//! Who may use the Event Grid routes.

use reqwest::Method;

use crate::support::{
    client::{Call, http},
    event_grid::*,
    *,
};

#[tokio::test]
async fn a_keyed_topic_takes_every_form_of_its_keys_and_nothing_else() {
    const SAS: &str = "r=https%3A%2F%2Forders.example.com%2Fapi%2Fevents%3FapiVersion%3D2018-01-01&e=1%2F2%2F2030%203%3A04%3A05%20PM&s=ib0R4aSF2vwjeXCn2PNn35CWlaRaSDAmanGC1caj9dw%3D";
    let port = cluster::free_port();
    let world =
        World::with(&TOPICS.replace("subscriptions.all", &format!("port = {port}\nsubscriptions.all"))).await;
    let on_port = |query: &str, host: &str| {
        http()
            .post(format!("http://127.0.0.1:{port}/api/events{query}"))
            .header("host", host)
            .json(&grid_event("1"))
    };
    let request = || on_port("", "Orders.example.com");
    let sas_is_current = issuer::now() < 1_893_596_645;
    let accepted = [
        (request().header("aeg-sas-key", "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="), true),
        (on_port(&format!("?aeg-sas-key={KEY}"), "any"), true),
        (request().header("aeg-sas-token", SAS), sas_is_current),
        (request().header("authorization", format!("SharedAccessSignature {SAS}")), sas_is_current),
        (request().bearer_auth(world.issuer.token("subject-app")), true),
        (request(), false),
        (request().header("aeg-sas-key", ""), false),
        (request().header("aeg-sas-key", "b3RoZXI=").header("aeg-sas-token", SAS), false),
        (on_port("", "other.example.com").header("aeg-sas-token", SAS), false),
        (request().header("aeg-sas-token", SAS.replace("2030", "2031")), false),
        (request().bearer_auth(world.issuer.token("subject-root")), false),
    ];
    for (index, (request, is_accepted)) in accepted.into_iter().enumerate() {
        assert_eq!(request.call().await.status, if is_accepted { 200 } else { 401 }, "case {index}");
    }
    assert_eq!(
        request().header("aeg-sas-token", "junk").call().await.is(400).json()["error"]["details"][0]["code"],
        "InvalidSas"
    );
    assert_refused(post(&world, "orders:publish").call().await, 401, "Unauthenticated", "key");
    assert_eq!(http().get(format!("http://127.0.0.1:{port}/api/health")).call().await.text, "OK");
    assert!(!world.gateway.output().contains("DevelopmentKey"));
}

#[tokio::test]
async fn no_key_route_or_filter_gets_round_contracts_and_roles() {
    let site = Site::new(TOPICS).await;
    site.set_systems(&[
        system("app", &["publish_*", "subscribe_*"]),
        system("narrow", &["publish_any.v1", "subscribe_any.v1"]),
    ]);
    let world = site.start().await;
    let typed = world.client("app", INVOICE);
    typed.subscribe(json!({})).await;
    typed.with("subscription=audit").subscribe(json!({})).await;
    let good = cloud_event("1", INVOICE, invoice("1"));
    let bad = cloud_event("2", INVOICE, json!({}));

    for route in ["messages:publish", "messages/api/events"] {
        keyed(&world, route).json(&good).call().await.is(401);
        assert!([401, 403].contains(&bearer(&world, "narrow", route).json(&good).call().await.status));
        assert_refused(bearer(&world, "app", route).json(&bad).call().await, 400, "BadRequest", "At /data:");
        assert_refused(
            bearer(&world, "app", route).json(&cloud_event("3", "Unknown", json!(1))).call().await,
            400,
            "BadRequest",
            "not one of",
        );
    }
    for event_type in [INVOICE, "Invoice.Booked.V1"] {
        assert_refused(
            keyed(&world, "orders:publish").json(&cloud_event("2", event_type, json!({}))).call().await,
            400,
            "BadRequest",
            INVOICE,
        );
        let as_binary = json!({
            "specversion": "1.0",
            "id": "4",
            "source": "/s",
            "type": event_type,
            "data_base64": "e30=",
        });
        assert_refused(
            keyed(&world, "orders:publish").json(&as_binary).call().await,
            400,
            "BadRequest",
            "needs JSON data",
        );
    }
    keyed(&world, "orders:publish").json(&good).call().await.is(200);
    assert!(typed.is_empty().await, "a key never reaches a typed subscription");

    bearer(&world, "app", "messages:publish").json(&good).call().await.is(200);
    assert_eq!(typed.get("receive").await.json(), invoice("1"));
    typed.publish(invoice("typed")).await;
    let audit = format!("messages/eventsubscriptions/{INVOICE}~audit:receive?maxEvents=9");
    assert_eq!(receive(bearer(&world, "app", &audit)).await[1]["event"]["data"], invoice("typed"));
    keyed(&world, &audit).call().await.is(401);
    bearer(&world, "narrow", &audit).call().await.is(403);
    bearer(&world, "app", "orders/eventsubscriptions/all:receive").call().await.is(403);
    world
        .client("narrow", ANY)
        .post("subscribe", json!({ "filter": { "includedEventTypes": [INVOICE] } }))
        .await
        .is(400);
}

#[tokio::test]
async fn a_system_manages_its_own_subscriptions_to_an_open_topic() {
    let site = Site::new(TOPICS).await;
    site.set_systems(&["system1", "system10"].map(|id| system(id, &["subscribe_topic:orders"])));
    let world = site.start().await;
    let call = async |system: &str, method: Method, path: &str| {
        world.client(system, ANY).request(method, &format!("/topics/{path}")).call().await
    };
    assert_eq!(
        call("system1", Method::PUT, "orders/eventsubscriptions/mine").await.is(201).json()["topic"],
        "orders"
    );
    call("system1", Method::PUT, "other/eventsubscriptions/mine").await.refuses(
        403,
        "missing_role",
        "subscribe_topic:other",
    );
    call("system1", Method::DELETE, "orders/eventsubscriptions/all").await.refuses(
        403,
        "missing_role",
        "declare",
    );
    keyed(&world, "orders:publish")
        .json(&json!([cloud_event("1", "A", json!(1)), cloud_event("2", "B", json!(1))]))
        .call()
        .await
        .is(200);

    assert_eq!(call("system1", Method::GET, "orders/eventsubscriptions/mine").await.json()["backlog"], 2);
    call("system10", Method::GET, "orders/eventsubscriptions/mine").await.is(404);
    keyed(&world, "orders/eventsubscriptions/mine:receive").call().await.is(404);
    for subscription in ["mine", "all"] {
        assert_eq!(
            receive(bearer(
                &world,
                "system1",
                &format!("orders/eventsubscriptions/{subscription}:receive?maxEvents=9")
            ))
            .await
            .len(),
            2
        );
    }
    call("system1", Method::DELETE, "orders/eventsubscriptions/mine").await.is(204);
    assert!(world.client("system1", ANY).subscriptions().await.is_empty());
}

#[tokio::test]
async fn allow_lists_believe_forwarded_addresses_only_from_trusted_proxies() {
    let topic = "[topics.inside]\nanonymous = true\nallowed_ips = [\"10.1.0.0/16\"]";
    for (proxies, through_proxy) in [("[]", 403), ("[\"127.0.0.1\", \"10.9.9.9\"]", 200)] {
        let site = Site::new(&format!("trusted_proxies = {proxies}\n{topic}")).await;
        site.set_systems(&[json!({
            "id": "app",
            "subjects": ["subject-app"],
            "roles": ["publish_*"],
            "allowedIps": ["10.1.2.3"],
        })]);
        let world = site.start().await;
        for (hops, expected) in [
            ("10.1.2.3:50000, 10.9.9.9", through_proxy),
            ("10.1.2.3, 10.2.0.1", 403),
            ("10.1.2.3, unknown", 403),
        ] {
            let requests = [
                post(&world, "inside/api/events").json(&grid_event("1")),
                world.client("app", ANY).posting("publish").json(&note(1)),
            ];
            for request in requests {
                assert_eq!(request.header("x-forwarded-for", hops).call().await.status, expected, "{hops}");
            }
        }
    }
}

#[tokio::test]
async fn a_key_cannot_touch_a_declared_push_subscription() {
    let endpoint = endpoint::Endpoint::start().await;
    let settings =
        format!("[topics.orders]\nkey = \"{KEY}\"\nsubscriptions.hook.push.url = \"{}\"", endpoint.url);
    let world = World::with(&settings).await;
    let seek = json!({ "to": "now" });
    keyed(&world, "orders/eventsubscriptions/hook/seek").json(&seek).call().await.is(403);
    world.client("root", ANY).post("/topics/orders/eventsubscriptions/hook/seek", seek).await.is(200);
}
