//! Secrets that change under a running gateway, and Azure identities in their place.

use std::{
    cell::Cell,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Json, response::IntoResponse};
use futures_util::future::join_all;
use tempfile::TempDir;

use crate::support::{
    application,
    browser::{Browser, dev},
    client::{Call, http},
    cluster::Database,
    endpoint::{Endpoint, status},
    process::Process,
    *,
};

/// A server that asks for a password, and ends idle connections so soon that new ones are needed all the time.
struct Guarded {
    site: Site,
    url: String,
    _folder: TempDir,
}

impl Guarded {
    async fn start(settings: &str) -> Self {
        let (folder, port) = (folder(), cluster::free_port());
        let database = Database::on(cluster::private(folder.path(), Some(port)).await).await;
        let name = database.name.clone();
        database
            .execute(&format!(
                "ALTER ROLE {name} PASSWORD 'secret 0'; ALTER ROLE {name} SET idle_session_timeout = 500"
            ))
            .await;
        Self {
            site: Site::on(database, settings).await,
            url: format!("postgres://{name}@127.0.0.1:{port}/{name}"),
            _folder: folder,
        }
    }

    async fn set_password(&self, password: &str) {
        let database = &self.site.database;
        database.execute(&format!("ALTER ROLE {} PASSWORD '{password}'", database.name)).await;
    }

    /// The server hears of each new password a moment before or after the gateway can.
    async fn rotate_under_load(&self, gateway: &Process, tell_gateway: impl Fn(&str)) {
        let (client, is_done) = (self.site.client_of(gateway, "app", ANY), Cell::new(false));
        client.subscribe(json!({})).await;
        let pause = || tokio::time::sleep(Duration::from_millis(700));
        let rotate = async {
            for round in 1..=4 {
                let password = format!("secret {round}");
                for is_servers_turn in [round % 2 == 0, round % 2 == 1] {
                    match is_servers_turn {
                        true => self.set_password(&password).await,
                        false => tell_gateway(&password),
                    }
                    pause().await;
                }
            }
            is_done.set(true);
        };
        let load = async {
            while !is_done.get() {
                join_all((0..12).map(async |_| {
                    client.publish(note("same")).await;
                    client.acknowledge(&client.receive().await).await;
                    client.subscriptions().await;
                    client.dead_letters().await;
                }))
                .await;
                pause().await;
            }
        };
        tokio::join!(rotate, load);
    }
}

#[tokio::test]
async fn a_database_password_rotates_under_load_and_no_call_fails() {
    let guarded = Guarded::start("[database]\npassword = { file = 'password' }").await;
    let write = |password: &str| guarded.site.write("config/password", format!("\u{feff}{password}\r\n"));
    write("wrong");
    let refusal = Process::refusal(guarded.site.serve().env("POSTERN_DATABASE_URL", &guarded.url)).await;
    assert!(refusal.contains("password authentication failed"), "{refusal}");
    write("secret 0");
    guarded.rotate_under_load(&guarded.site.gateway_via(&guarded.url).await, write).await;
}

/// App Service's endpoint for a user-assigned identity. Its tokens are too short-lived to be kept.
async fn managed_identity(
    serve: &mut Command,
    token_for: impl Fn(&str) -> Option<String> + Send + 'static,
) -> Endpoint {
    let endpoint = Endpoint::start().await;
    endpoint.answer(move |seen| {
        let query = std::collections::HashMap::<_, _>::from_iter(url::form_urlencoded::parse(seen.uri.split_once('?')?.1.as_bytes()));
        let is_ours = seen.header("x-identity-header") == "proof" && query["api-version"] == "2019-08-01" && query["client_id"] == "assigned";
        let Some(token) = token_for(&query["resource"]).filter(|_| is_ours) else { return status(400) };
        let expires_on = (issuer::now() + 120).to_string();
        Some(Json(json!({ "access_token": token, "expires_on": expires_on, "resource": query["resource"], "token_type": "Bearer" })).into_response())
    });
    serve.env_remove("AZURE_FEDERATED_TOKEN_FILE").env("no_proxy", "*");
    serve.envs([
        ("IDENTITY_ENDPOINT", &*format!("{}/msi/token", endpoint.url)),
        ("IDENTITY_HEADER", "proof"),
        ("AZURE_CLIENT_ID", "assigned"),
    ]);
    endpoint
}

#[tokio::test]
async fn an_azure_identity_is_the_databases_password_and_the_last_token_outlasts_an_outage() {
    let guarded = Guarded::start("[database]\npassword = 'azure_identity'").await;
    let (mut serve, token) = (guarded.site.serve(), Arc::new(Mutex::new("secret 0".to_owned())));
    let given = token.clone();
    let for_postgres = move |resource: &str| {
        (resource == "https://ossrdbms-aad.database.windows.net").then(|| given.lock().unwrap().clone())
    };
    let endpoint = managed_identity(&mut serve, for_postgres).await;
    let gateway = Process::start(serve.env("POSTERN_DATABASE_URL", &guarded.url)).await;
    guarded.rotate_under_load(&gateway, |new| *token.lock().unwrap() = new.into()).await;
    endpoint.answer(|_| status(503));
    tokio::time::sleep(Duration::from_secs(1)).await;
    guarded.site.client_of(&gateway, "app", ANY).publish(note(1)).await;
}

#[tokio::test]
async fn a_declared_handler_presents_the_gateways_identity_and_no_other_may() {
    let azure = Endpoint::start().await;
    let handlers = [
        ("storage_queue", "", "https://storage.azure.com"),
        ("service_bus", "", "https://servicebus.azure.net"),
        ("event_hub", "", "https://eventhubs.azure.net"),
        ("webhook", ", scope = 'api://hook/.default'", "api://hook"),
    ];
    let declare = |(handler, scope, _): &(&str, &str, &str)| {
        format!(
            "[[subscriptions]]\nsystem = 'app'\ntype = '{ANY}'\nname = '{handler}'\npush = {{ handler = '{handler}', url = '{}/{handler}', credential = 'azure_identity'{scope} }}\n",
            azure.url
        )
    };
    let site =
        Site::new(&format!("{}\n{}", push::LOOPBACK, String::from_iter(handlers.iter().map(declare)))).await;
    let mut serve = site.serve();
    let _identity = managed_identity(&mut serve, |resource| Some(format!("for-{resource}"))).await;
    let gateway = Process::start(&mut serve).await;
    let client = site.client_of(&gateway, "app", ANY);
    client.publish(note("first")).await;
    let seen = azure.gets(handlers.len()).await;
    for (handler, _, resource) in handlers {
        let seen = seen.iter().find(|seen| seen.uri.starts_with(&format!("/{handler}"))).unwrap();
        assert_eq!(seen.header("authorization"), format!("Bearer for-{resource}"));
        assert!(handler == "storage_queue" || format!("{seen:?}").contains("aeg-output-event-id"));
    }

    let push = json!({ "handler": "serviceBus", "url": format!("{}/own", azure.url) });
    for (key, value, cause) in [
        ("credential", json!("azure_identity"), "own rights"),
        ("operator", json!({ "credential": "azure_identity" }), "settings file"),
    ] {
        let mut push = push.clone();
        push[key] = value;
        let refusal = client.post("subscribe?subscription=service_bus", json!({ "push": push })).await;
        assert!(refusal.status >= 400 && refusal.text.contains(cause), "{refusal:?}");
    }
}

#[tokio::test]
async fn secrets_in_files_are_read_again() {
    let application = Guarded::start("").await;
    application.set_password("owner").await;
    application.site.database.run_script(&application::outbox_sql());
    let settings = "metrics_token = { file = 'secret' }\n[topics.open]\nkey = { file = 'secret' }\n[[outboxes]]\nsystem = 'app'\ndatabase_url = { file = 'url' }";
    let site = Site::new(settings).await;
    let write = |secret: &str| {
        site.write("config/secret", secret);
        site.write("config/url", application.url.replace('@', &format!(":{secret}@")));
    };
    write("first");
    let world = &site.gateway().await;
    let client = site.client_of(world, "app", ANY);
    let statuses = async |secret: &str| {
        let event = json!({ "specversion": "1.0", "id": "1", "source": "/s", "type": "T" });
        let publish = http()
            .post(format!("{}/topics/open:publish", world.url))
            .header("authorization", format!("SharedAccessKey {secret}"));
        let publish = publish.header("content-type", "application/cloudevents+json").body(event.to_string());
        [client.with_token(secret).get("/metrics").await.status, publish.call().await.status]
    };
    assert_eq!(statuses("first").await, [200, 200]);
    client.subscribe(json!({})).await;
    application.set_password("second").await;
    application.site.database.execute(&application::publishing("relayed", "")).await;
    write("second");
    until("the new one works", async || statuses("second").await == [200, 200]).await;
    assert_eq!(statuses("first").await, [401, 401]);
    assert_eq!(client.receive().await.id, "relayed");

    site.write("config/secret", "");
    world.says("is empty").await;
    assert_eq!([statuses("second").await, statuses("").await], [[200, 200], [401, 401]]);
}

#[tokio::test]
async fn rotating_keys_ends_sessions_and_keeps_tokens_unless_it_revokes_them() {
    let world = World::new().await;
    let (client, other) = (world.subscriber(json!({})).await, dev(&world).await);
    let (browser, elsewhere) = (Browser::sign_in(&other).await, world.client_of(&other, "app", ANY));
    let rotate = |flags: &[&str]| {
        let mut command = postern(&world.folder);
        assert!(
            command
                .arg("rotate-keys")
                .args(flags)
                .env("POSTERN_LISTEN", other.address())
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    client.post("/api/rotate-keys", json!({})).await.is(403);
    client.publish_notes(1..=4).await;
    let [first, second] = [client.receive().await, client.receive().await];
    rotate(&[]);
    assert_ne!(browser.open(&other, "/types").await.status, 200);
    client.acknowledge(&first).await;
    let third = client.receive().await;
    rotate(&[]);
    client.settle("acknowledge", &second).await.refuses(400, "invalid_token", "");
    elsewhere.acknowledge(&third).await;
    let fourth = elsewhere.receive().await;
    rotate(&["--revoke"]);
    client.settle("acknowledge", &fourth).await.refuses(400, "invalid_token", "");
}
