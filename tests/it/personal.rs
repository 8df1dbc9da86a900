//! Personal properties reach only those with the role, by any way out.

use std::collections::BTreeSet;

use axum::{http::StatusCode, response::IntoResponse};

use crate::support::{
    browser::Browser,
    client::Call,
    endpoint::Endpoint,
    process::Process,
    push::{LOOPBACK, to},
    *,
};

const SECRET: &str = "secret-";

pub async fn site(settings: &str) -> Site {
    let site = Site::new(settings).await;
    let all = ["publish_*", "subscribe_*", "subscribe_postern.*"];
    let trusted = ["publish_*", "subscribe_*", "personal_*"];
    site.set_systems(&[system("app", &all), system("trusted", &trusted), system("root", &["admin"])]);
    site
}

/// Its `email` is marked as `mark` says.
pub fn contact(mark: bool, revision: u32) -> String {
    let email = json!({ "type": "string", "x-personal": mark });
    json!({ "x-revision": revision, "x-data-subject": "/who", "properties": { "email": email } }).to_string()
}

#[tokio::test]
async fn the_role_decides_and_all_else_keeps_its_bytes() {
    let world = site("").await.start().await;
    let [app, trusted] = ["app", "trusted"].map(|system| world.client(system, PLACED));
    app.subscribe(json!({})).await;
    trusted.subscribe(json!({})).await;
    let metadata = &placed(1, "C")["metadata"];
    let start = format!(
        r#"{{ "metadata": {metadata}, "data": {{"orderId": "\u00f8", "customerId": "C", "total": 1.50e0"#
    );
    let whole = format!(
        r#"{start} , "em\u0061il": "a@example.com", "shipTo": {{ "street": "x", "country": "NO" }} }} }}"#
    );
    app.posting("publish").body(whole.clone()).call().await.is(200);
    assert_eq!(trusted.get("receive").await.text, whole);
    assert_eq!(app.get("receive").await.text, format!(r#"{start}, "shipTo": {{ "country": "NO" }} }} }}"#));

    let filter = json!({ "filter": { "advancedFilters": [{ "operatorType": "IsNotNull", "key": "data.data.shipTo.street" }] } });
    world.client("app", "order.*").post("subscribe", filter.clone()).await.refuses(
        403,
        "missing_role",
        "personal_order.placed.v1",
    );
    trusted.subscribe(filter).await;
    let schemas = &app.get("/openapi.json").await.json()["components"]["schemas"];
    let required =
        |name: &str| schemas[name]["properties"]["data"]["properties"]["shipTo"]["required"].clone();
    assert_eq!(
        [required("OrderPlacedV1"), required("OrderPlacedV1AsReceived")],
        [json!(["street", "country"]), json!(["country"])]
    );

    world.set_systems(&[system("trusted", &["publish_*", "subscribe_*"])]);
    until("it has stopped", async || trusted.status().await["problem"].is_string()).await;
    trusted.publish(placed(2, "C")).await;
    trusted.get("receive").await.refuses(403, "missing_role", "data.data.shipTo.street");
}

#[tokio::test]
async fn a_planted_value_leaves_by_no_route_page_push_or_log() {
    let site = site(LOOPBACK).await;
    let gateway = Process::start(
        postern(&site.folder)
            .args(["dev", "--database-url", &site.database.url])
            .env("POSTERN_LOG", "postern=trace,audit=trace"),
    )
    .await;
    let [app, trusted, root] =
        ["app", "trusted", "root"].map(|system| site.client_of(&gateway, system, PLACED));
    let (plain, echoing) = (Endpoint::start().await, Endpoint::start().await);
    echoing.answer(|seen| Some((StatusCode::BAD_REQUEST, seen.body.clone()).into_response()));
    plain.answer(|seen| {
        let code = serde_json::from_str::<Value>(&seen.body).unwrap_or_default()[0]["data"]["validationCode"]
            .clone();
        let consent = ([("webhook-allowed-origin", "*")], json!({ "validationResponse": code }).to_string());
        Some(consent.into_response())
    });
    for format in ["message", "cloudEvents", "eventGrid"] {
        app.with(&format!("subscription={format}")).subscribe(to(&plain, json!({ "format": format }))).await;
    }
    let header = json!({ "headers": { "X-Mail": { "from": "data.data.email" } } });
    app.post("subscribe", to(&plain, header)).await.refuses(403, "missing_role", "data.data.email");
    trusted.with("subscription=echo").subscribe(to(&echoing, json!({}))).await;
    for client in
        [&app, &trusted, &site.client_of(&gateway, "app", "order.*"), &site.client_of(&gateway, "app", "*")]
    {
        client.subscribe(json!({})).await;
    }
    app.post("publish-batch", (0..40).map(|order| placed(order, "C")).collect()).await.is(200);
    let mut invalid = placed(0, "C");
    (invalid["data"]["email"], invalid["data"]["total"]) =
        ("secret-no-address".into(), "secret-misplaced".into());
    let mut shown = vec![app.post("publish", invalid).await.is(400).text];
    app.settle("reject", &app.receive().await).await.is(200);
    let quoting = format!("reject?reason=no secret-C street&messageToken={}", trusted.receive().await.token);
    trusted.post(&quoting, json!({})).await.is(200);
    assert!(trusted.get("deadletters?text=secret-C").await.text.contains("no secret-C street"));
    until("all is noted", async || {
        root.get("/subscriptions?system=trusted").await.text.contains("not kept")
            && root.get("/trace?id=0 placed").await.json()["refusals"][0].is_object()
    })
    .await;

    let (document, mut with_messages) = (root.get("/openapi.json").await.json(), BTreeSet::new());
    for (path, item) in document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !path.ends_with("unsubscribe") && !path.ends_with("webhook"))
    {
        let path = path.replace("{name}", PLACED).replace("{id}", "1");
        for (method, client, accept) in item.as_object().unwrap().keys().flat_map(|method| {
            [
                (method, &app, "application/json"),
                (method, &app, "application/cloudevents+json"),
                (method, &root, "application/json"),
            ]
        }) {
            let of = if std::ptr::eq(client, &root) { "&system=trusted" } else { "" };
            let query = if path == "/trace" { "id=0 placed" } else { "waitSeconds=0&maxMessages=2" };
            let request =
                client.request(method.to_uppercase().parse().unwrap(), &format!("{path}?{query}{of}"));
            let answer = request.header("accept", accept).call().await;
            with_messages.extend(
                answer
                    .text
                    .contains("\"country\":\"NO\"")
                    .then(|| path.rsplit('/').next().unwrap().to_owned()),
            );
            shown.push(format!("{path} {answer:?}"));
        }
    }
    // The catalogue has the schema's example.
    assert_eq!(
        Vec::from_iter(with_messages),
        ["catalog", "deadletters", "receive", "receive-batch", "retained"]
    );
    for search in ["text=secret-C", "detail=secret-C"] {
        assert_eq!(
            root.get(&format!("deadletters?system=trusted&{search}")).await.json()["deadLetters"],
            json!([])
        );
        let counted = root
            .post(&format!("deadletters/discard?system=trusted&dryRun=true&{search}"), json!({ "all": true }))
            .await;
        assert_eq!(counted.json()["discarded"], 0);
    }
    let on_topic = format!("/topics/messages/eventsubscriptions/{PLACED}");
    shown.push(app.post(&format!("{on_topic}:receive"), json!({})).await.is(200).text);
    shown.push(app.get(&format!("{on_topic}/deadletters")).await.is(200).text);

    let (browser, mut pages, mut next) =
        (Browser::sign_in(&gateway).await, vec![String::new(), "/find?q=0+placed".into()], 0);
    while let Some(page) = pages.get(next).cloned() {
        let text = browser.open(&gateway, &page).await.text;
        for link in text
            .split("href=\"/dashboard")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&"))
        {
            pages.extend(Some(link).filter(|link| !pages.contains(link) && !link.starts_with("/sign")));
        }
        (next, _) = (next + 1, shown.push(format!("{page} {text}")));
    }
    assert!(
        shown.iter().filter(|text| text.contains("&quot;customerId&quot;: &quot;C&quot;")).count() > 20,
        "{pages:?}"
    );
    shown.extend(plain.gets(122).await.iter().map(|seen| format!("{seen:?}")));
    shown.push(gateway.output());
    for text in shown {
        assert!(!text.contains(SECRET), "{text}");
    }
    let kept = "SELECT count(*) FROM (SELECT r::text FROM postern.refusals r UNION ALL SELECT a::text FROM postern.audit a) t (kept) WHERE kept LIKE '%secret-%'";
    assert_eq!(site.database.number(kept).await, 0);
}

#[tokio::test]
async fn a_new_mark_covers_retained_messages_on_every_gateway_and_outlasts_its_type() {
    let site = site("[topics.open]\nanonymous = true\nsubscriptions.all = {}").await;
    let subject_first = json!({ "x-subject": "/email" }).to_string();
    site.write("schemas/contact.json", subject_first);
    let (here, there) = (site.gateway().await, site.gateway().await);
    let [near, far] = [&here, &there].map(|gateway| site.client_of(gateway, "app", "contact"));
    far.subscribe(json!({})).await;
    let message = json!({ "who": "C", "email": "secret-old" });
    far.post("publish-batch", json!([message, message])).await.is(200);
    let event = json!({ "specversion": "1.0", "id": "1", "source": "/", "type": "CONTACT", "data": message });
    far.post("/topics/open:publish", event).await.is(200);

    site.write("schemas/contact.json", contact(true, 2));
    until("it is recorded", async || {
        site.database.number("SELECT max(revision) FROM postern.contracts WHERE type = 'contact'").await == 2
    })
    .await;
    let envelope = far
        .request(reqwest::Method::GET, "receive")
        .header("accept", "application/cloudevents+json")
        .call()
        .await;
    assert!(!envelope.is(200).text.contains(SECRET));
    assert_eq!(near.get("/trace?id=secret-old").await.json()["messages"], json!([]));
    assert_eq!(
        far.post("/topics/open/eventsubscriptions/all:receive", json!({})).await.json()["value"][0]["event"]
            ["data"],
        json!({ "who": "C" })
    );

    std::fs::remove_file(site.path("schemas/contact.json")).unwrap();
    until("it is retired", async || far.get("/types/contact").await.json()["retired"] == true).await;
    assert_eq!(far.get("receive").await.json(), json!({ "who": "C" }));
}

#[tokio::test]
async fn schema_check_reports_a_mark_that_comes_or_goes() {
    let site = Site::new("").await;
    let check = |old: String, new: String| {
        site.write("old/contact.json", old);
        site.write("new/contact.json", new);
        let output = postern(&site.folder).args(["schema", "check", "old", "new"]).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (old, new, words) in [(false, true, "is now x-personal"), (true, false, "no longer x-personal")] {
        let (passes, report) = check(contact(old, 1), contact(new, 1));
        assert!(
            !passes
                && report.contains("/email")
                && report.contains(words)
                && report.contains("breaks subscribers"),
            "{report}"
        );
        assert!(check(contact(old, 1), contact(new, 2)).0);
    }
    let with =
        |more: Value| json!({ "properties": { "a": { "x-personal": true }, "b": more }, "required": ["a"] });
    let mut optional = with(json!({}));
    (optional["required"], optional["properties"]["c"]) = (json!([]), json!({ "x-personal": true }));
    let (passes, report) = check(with(json!({})).to_string(), optional.to_string());
    assert!(passes, "{report}");
}

#[tokio::test]
async fn a_mark_that_cannot_work_stops_the_start() {
    let site = Site::new("").await;
    let marked = json!({ "x-personal": true });
    let cases = [
        (marked.clone(), "whole message"),
        (json!({ "properties": { "all": { "items": marked } } }), "items at \"/all\""),
        (json!({ "properties": { "a": { "x-personal": "yes" } } }), "true or false"),
        (json!({ "properties": { "a": { "X-Personal": true } } }), "write x-personal"),
        (json!({ "properties": { "a": {}, "x-personal": true } }), "listed as a property"),
        (json!({ "properties": { "a": { "x-data-subject": "/b" } } }), "at the root"),
        (json!({ "x-ordering-key": "/a/b", "properties": { "a": marked } }), "x-ordering-key points at"),
        (json!({ "x-subject": "/a", "additionalProperties": marked }), "x-subject points at"),
        (json!({ "properties": { "metadata": marked } }), "metadata.id"),
    ];
    for (schema, cause) in cases {
        site.write("schemas/contact.json", schema.to_string());
        let refusal = site.refusal().await;
        assert!(refusal.contains("contact.json") && refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_reason_from_a_system_that_sees_personal_data_is_withheld_whole() {
    let world = site("").await.start().await;
    let [trusted, app, root] = ["trusted", "app", "root"].map(|system| world.client(system, "order.*"));
    for client in [&trusted, &app] {
        client.subscribe(json!({})).await;
    }
    trusted.post("publish-batch", typed([placed(1, "C"), cancelled(2)])).await.is(200);
    for (client, reason) in [(&trusted, r"s\u0065cret-C street"), (&app, "no stock")] {
        let tokens = Vec::from_iter(client.receive_all().await.into_iter().map(|message| message.token));
        client
            .post(&format!("reject-batch?reason={reason}"), json!({ "messageTokens": tokens }))
            .await
            .is(200);
        assert!(client.dead_letters().await.iter().all(|letter| letter["detail"] == reason));
    }
    let shown = root.with("system=trusted").dead_letters().await;
    assert!(
        shown.len() == 2
            && shown.iter().all(|letter| letter["detail"].as_str().unwrap().starts_with("Withheld")),
        "{shown:?}"
    );
    assert!(root.with("system=trusted&text=cret-C").dead_letters().await.is_empty());
    assert_eq!(root.with("system=app&text=no stock").dead_letters().await.len(), 2);
}
