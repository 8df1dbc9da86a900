use std::fs;

use crate::support::{
    client::Call,
    cluster::free_port,
    endpoint::{Endpoint, status},
    process::Process,
    *,
};

fn dev(site: &Site, file: &str) -> std::process::Command {
    site.write("appsettings.json", file);
    let mut command = postern(&site.folder);
    command.args(["dev", "--config", "appsettings.json", "--database-url", &site.database.url]);
    command
}

async fn publish(site: &Site, port: u16, key: &str, event_types: &[&str]) -> u16 {
    let trusted =
        reqwest::Certificate::from_pem(&fs::read(site.path(".postern/localhost.pem")).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
    let event = |name: &&str| {
        json!({
            "id": format!("../{name}"),
            "subject": "/s",
            "eventType": name,
            "eventTime": "2030-01-02T15:04:05Z",
            "data": { "n": 7 },
        })
    };
    let request = client.post(format!("https://127.0.0.1:{port}/api/events")).header("aeg-sas-key", key);
    request.json(&event_types.iter().map(event).collect::<Value>()).call().await.status
}

#[tokio::test]
async fn the_simulators_file_runs_as_it_is() {
    let site = Site::new("").await;
    let endpoint = Endpoint::start().await;
    let [port, old_port] = [free_port(), free_port()];
    endpoint.answer(|seen| status(if seen.uri == "/refusing" { 400 } else { 200 }));
    let url = &endpoint.url;
    let file = format!(
        r#"{{
          // Comments, trailing commas, any case, and numbers as text.
          "Serilog": {{ "MinimumLevel": "Debug" }}, "managementPort": 1,
          "Topics": [
            {{ "NAME": "Orders", "port": "{port}", "key": "replaced", "outputSchema": "CloudEventV1_0",
               "subscribers": {{ "http": [
                 {{ "name": "big", "endpoint": "{url}/big", "disableValidation": "True", "colour": "red",
                    "filter": {{ "includedEventTypes": ["A"],
                       "advancedFilters": [{{ "operatorType": "NumberGreaterThan", "key": "Data.n", "value": "5" }}] }} }},
                 {{ "name": "refusing", "endpoint": "{url}/refusing", "disableValidation": true, "deliverySchema": "EventGridSchema",
                    "filter": {{ "includedEventTypes": ["B"] }},
                    "deadLetter": {{ "folderPath": "dead" }},
                    "retryPolicy": {{ "maxDeliveryAttempts": 3 }} }},
                 {{ "name": "off", "endpoint": "{url}/off", "disabled": true }},
               ] }} }},
            {{ "name": "old", "httpsPort": {old_port}, "key": null, "subscribers": [{{ "name": "h", "endpoint": "{url}/old", "disableValidation": true }}] }},
          ],
        }}"#
    );
    let gateway =
        Process::start(dev(&site, &format!("\u{feff}{file}")).env("AEGS_Topics__0__Key", "a2V5")).await;
    let reported: Vec<_> = gateway
        .log_lines()
        .into_iter()
        .filter_map(|mut line| line["key"].take().as_str().map(String::from))
        .collect();
    assert_eq!(reported, ["Topics.0.subscribers.http.0.colour", "managementPort"]);

    assert_eq!(
        [
            publish(&site, port, "replaced", &["A"]).await,
            publish(&site, port, "a2V5", &["A", "B"]).await,
            publish(&site, old_port, "", &["C"]).await
        ],
        [401, 200, 200]
    );
    let mut seen = endpoint.gets(3).await;
    seen.sort_by(|left, right| left.uri.cmp(&right.uri));
    assert_eq!(seen.iter().map(|each| &each.uri).collect::<Vec<_>>(), ["/big", "/old", "/refusing"]);
    assert_eq!(
        [&seen[0].json()["type"], &seen[1].json()[0]["eventType"], &seen[2].json()[0]["eventType"]],
        ["A", "C", "B"]
    );

    let read = async || {
        serde_json::from_slice::<Value>(
            &fs::read(fs::read_dir(site.path("dead/Orders/refusing")).ok()?.next()?.ok()?.path()).ok()?,
        )
        .ok()
    };
    let record = eventually("the dead letter is in its folder", read).await;
    assert_eq!(
        [&record["deadLetterReason"], &record["lastHttpStatusCode"], &record["event"]["id"]],
        [&json!("BadRequest"), &json!(400), &json!("../B")]
    );
}

#[tokio::test]
async fn the_qualitas_file_routes_by_type() {
    let site = Site::new("").await;
    let endpoint = Endpoint::start().await;
    let port = free_port();
    let file = json!({
        "Kestrel": { "EndPoints": { "Https": { "Url": format!("https://*:{port}") } } },
        "Services": [{ "BaseAddress": endpoint.url, "Endpoints": [
            { "Path": "api/Hook", "EventTypes": ["A"] },
            { "Path": "ignored", "EventGridFunction": "Handler", "EventTypes": ["B"] },
            { "Path": "nothing", "EventTypes": [] },
        ] }],
    });
    let _gateway = Process::start(&mut dev(&site, &file.to_string())).await;
    assert_eq!(publish(&site, port, "", &["Unrouted", "A", "B"]).await, 200);
    let mut seen: Vec<_> = endpoint
        .gets(2)
        .await
        .iter()
        .map(|each| format!("{} {}", each.uri, each.json()[0]["eventType"]))
        .collect();
    seen.sort();
    assert_eq!(seen, ["/api/Hook \"A\"", "/runtime/webhooks/eventgrid?functionName=Handler \"B\""]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() {
    let site = Site::new("").await;
    let amqp = json!({
        "name": "s",
        "queue": "q",
        "connectionString": "Endpoint=sb://localhost;SharedAccessKey=hush;UseDevelopmentEmulator=true;",
    });
    let mistakes = [
        (
            json!({ "topics": [{ "name": "t", "subscribers": { "serviceBus": [amqp] } }] }),
            "UseDevelopmentEmulator=true, which needs AMQP",
        ),
        (json!({ "topics": [{ "name": "t", "port": "many" }] }), "topics.0.port: must be a whole number"),
        (json!({ "topics": [{ "name": "t" }, { "name": "T" }] }), "two are named T"),
        (json!({ "other": 1 }), "not an emulator's file"),
    ];
    for (file, cause) in mistakes {
        let refusal = Process::refusal(&mut dev(&site, &file.to_string())).await;
        assert!(
            refusal.contains("appsettings.json") && refusal.contains(cause) && !refusal.contains("hush"),
            "{refusal}"
        );
    }
}
