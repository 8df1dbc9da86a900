//! A team that has no role asks a type's owner.

use crate::support::{dev::Dev, *};

/// `shop` owns the samples of orders.
async fn world() -> World {
    let site = Site::new("").await;
    let mut shop = system("shop", &["publish_order.*"]);
    shop["operators"] = json!(["subject-operator"]);
    let watcher = system("watcher", &["subscribe_postern.*"]);
    site.set_systems(&[shop, watcher, system("new", &[]), system("other", &[]), system("root", &["admin"])]);
    site.start().await
}

async fn ask(client: &Client, personal: bool) -> String {
    let body = json!({ "reason": "to ship them", "personal": personal });
    let request = client.post("access-requests", body).await.is(201).json();
    assert_eq!(request["state"], "pending");
    format!("/access-requests/{}", request["id"].as_str().unwrap())
}

#[tokio::test]
async fn an_approval_acts_as_the_role_on_every_gateway_until_it_is_revoked() {
    let world = world().await;
    let second = world.site.gateway().await;
    let (new, shop) = (world.client_of(&second, "new", PLACED), world.client("shop", PLACED));
    let catalog = new.get("/catalog").await.is(200).json();
    assert_eq!(
        Value::from_iter(catalog.as_array().unwrap().iter().map(|each| each["name"].clone())),
        json!([CANCELLED, PLACED])
    );
    assert_eq!(json!([catalog[1]["owner"], catalog[1]["access"]["subscribe"]]), json!(["shop", false]));
    new.post("subscribe", json!({})).await.is(403);

    let request = ask(&new, false).await;
    new.post("access-requests", json!({ "reason": "again" })).await.refuses(409, "conflict", "open request");
    world.client("operator", PLACED).post(&format!("{request}/approve"), json!({})).await.is(200);
    until("it may subscribe", async || new.post("subscribe", json!({})).await.status == 201).await;
    shop.publish(placed(1, "C-1")).await;
    assert!(!new.get("receive").await.is(200).text.contains("secret-"));
    let (_, report) = world.doctor(&world.database.url).await;
    assert!(!report.contains("delivers nothing"), "{report}");
    new.post("publish", placed(2, "C-1")).await.is(403);
    world.client("new", CANCELLED).post("subscribe", json!({})).await.is(403);

    shop.post(&format!("{request}/revoke"), json!({})).await.is(200);
    until("it is refused", async || new.get("receive?waitSeconds=0").await.status == 403).await;
    shop.post(&format!("{request}/approve"), json!({})).await.refuses(409, "conflict", "not pending");
}

#[tokio::test]
async fn an_approval_may_reach_personal_data_outlives_a_crash_and_expires() {
    let mut world = world().await;
    let (new, root) = (world.client("new", PLACED), world.client("root", PLACED));
    let approve = format!("{}/approve", ask(&new, true).await);
    root.post(&approve, json!({ "expiresAt": "2020-01-01T00:00Z" })).await.refuses(
        400,
        "invalid_request",
        "passed",
    );
    root.post(&approve, json!({ "expiresAt": "2999-01-01T00:00Z" })).await.is(200);
    world.crash_and_restart().await;
    new.subscribe(json!({})).await;
    world.client("shop", PLACED).publish(placed(1, "C-1")).await;
    assert_eq!(new.get("receive").await.is(200).json(), placed(1, "C-1"));

    // What expires can be asked for again before that.
    root.post(&format!("{}/deny", ask(&new, true).await), json!({})).await.is(200);
    world
        .database
        .execute("UPDATE postern.access_requests SET expires_at = now() WHERE state = 'approved'")
        .await;
    until("it is refused", async || new.get("receive?waitSeconds=0").await.status == 403).await;
    assert_eq!(new.get("/access-requests").await.json()[1]["state"], "expired");
    ask(&new, true).await;
}

#[tokio::test]
async fn only_owned_types_are_asked_for_and_only_their_owner_decides() {
    let world = world().await;
    let (new, other) = (world.client("new", PLACED), world.client("other", PLACED));
    let unowned = world.client("new", INVOICE).post("access-requests", json!({ "reason": "why" })).await;
    unowned.refuses(400, "invalid_request", "x-owner");
    new.post("access-requests", json!({ "reason": " " })).await.refuses(400, "invalid_request", "reason");
    world.client("stranger", PLACED).get("/catalog").await.is(403);
    let request = ask(&new, false).await;
    for client in [&new, &other] {
        client.post(&format!("{request}/approve"), json!({})).await.is(403);
    }
    for (system, seen) in [("new", 1), ("shop", 1), ("operator", 1), ("root", 1), ("other", 0)] {
        let listed = world.client(system, PLACED).get("/access-requests").await.is(200).json();
        assert_eq!(listed.as_array().unwrap().len(), seen, "{system}");
    }
}

#[tokio::test]
async fn each_step_raises_an_event() {
    let world = world().await;
    let (watcher, shop) = (world.client("watcher", "postern.access.*"), world.client("shop", PLACED));
    watcher.subscribe(json!({})).await;
    for decisions in [&["deny"][..], &["approve", "revoke"]] {
        let request = ask(&world.client("new", PLACED), false).await;
        for decision in decisions {
            shop.post(&format!("{request}/{decision}"), json!({})).await.is(200);
        }
    }
    for step in ["requested", "denied", "requested", "approved", "revoked"] {
        let event = watcher.get("receive?waitSeconds=30").await.is(200);
        assert_eq!(event.header("x-messagingapi-messagetype"), format!("postern.access.{step}.v1"));
        assert!(event.text.contains(r#""shop""#) && event.text.contains(PLACED), "{}", event.text);
    }
}

#[tokio::test]
async fn the_command_line_asks_and_approves() {
    let dev = Dev::start().await;
    dev.run(&format!("subscribe {PLACED} --as crm"), 3);
    assert!(dev.run("access catalog --as crm", 0).contains(PLACED));
    let request = dev.json(&format!("access request {PLACED} --reason reports --as crm"));
    assert!(dev.run("access list --as shop", 0).contains("reports"));
    dev.run(&format!("access approve {} --as shop", request["id"].as_str().unwrap()), 0);
    dev.run(&format!("subscribe {PLACED} --as crm"), 0);
}
