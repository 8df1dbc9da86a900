#![cfg(unix)]

use std::{fs, os::unix::fs::MetadataExt, process::Stdio, time::Duration};

use futures_util::future::join_all;
use sqlx::{Connection, PgConnection};

use crate::support::{
    cluster::{self, Database},
    proxy::{Mode, Proxy},
    *,
};

/// A session that stays inside its transaction.
async fn hold(url: &str, statements: &'static str) -> PgConnection {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
    connection
}

#[tokio::test]
async fn a_plain_role_works_over_tls_in_a_shared_database() {
    let (home, port) = (folder(), cluster::free_port());
    let site = Site::on(Database::on(cluster::private(home.path(), Some(port)).await).await, "").await;
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let data = home.path().join("postgres/data");
    for (file, pem) in
        [("server.crt", identity.cert.pem()), ("server.key", identity.signing_key.serialize_pem())]
    {
        fs::write(data.join(file), pem).unwrap();
        fs::set_permissions(data.join(file), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(data.join(file), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    site.write("ca.pem", identity.cert.pem());
    site.database.execute("ALTER SYSTEM SET ssl = on").await;
    let prepare = "SELECT pg_reload_conf(); CREATE ROLE plain LOGIN PASSWORD 'p@ss'; CREATE SCHEMA postern AUTHORIZATION plain; CREATE TABLE public.log (theirs int)";
    site.database.execute(prepare).await;

    let url = format!("postgres://plain:p%40ss@localhost:{port}/{}?sslmode=verify-full", site.database.name);
    let untrusted = process::Process::refusal(site.serve().env("POSTERN_DATABASE_URL", &url)).await;
    assert!(untrusted.contains("certificate") && !untrusted.contains("p%40ss"), "{untrusted}");
    site.set_settings("sweep_seconds = 1\n[topics.messages]\nretention_seconds = 1");
    let gateway = site.gateway_via(&format!("{url}&sslrootcert=ca.pem")).await;
    let client = site.client_of(&gateway, "app", ANY);
    client.subscribe(json!({})).await;
    client.publish(note(1)).await;
    until("retention has run", async || site.database.number("SELECT count(*) FROM postern.log").await == 0)
        .await;
    assert_eq!(client.dead_letters().await.len(), 1);
    assert_eq!(
        site.database
            .number("SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace")
            .await,
        1
    );
}

#[tokio::test]
async fn a_dump_restores_into_a_new_cluster_with_its_backlog() {
    let (world, home) = (World::new().await, folder());
    let client = world.subscriber(json!({})).await;
    client.publish_notes(["dead", "locked", "old"]).await;
    client.settle("reject", &client.receive().await).await.is(200);
    let locked = client.receive().await;

    let restored = Database::on(cluster::private(home.path(), None).await).await;
    let mut dump = world
        .database
        .server
        .command("pg_dump")
        .args(["--schema=postern", &world.database.url])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let restore = restored
        .server
        .command("psql")
        .args(["--set=ON_ERROR_STOP=1", &restored.url])
        .stdin(dump.stdout.take().unwrap())
        .output()
        .unwrap();
    assert!(
        dump.wait().unwrap().success() && restore.status.success(),
        "{}",
        String::from_utf8_lossy(&restore.stderr)
    );

    let gateway = world.gateway_via(&restored.url).await;
    let client = world.client_of(&gateway, "app", ANY);
    client.publish(note("new")).await;
    client.acknowledge(&locked).await;
    assert_eq!(client.drain().await, ["old", "new"]);
    assert_eq!(client.dead_letters().await[0]["messageId"], "dead");
}

#[tokio::test]
async fn while_the_database_is_away_calls_get_503_and_then_service_resumes() {
    let site = Site::new("[database]\ntimeout_seconds = 2").await;
    let proxy = Proxy::start(&site.database.url).await;
    let gateway = site.gateway_via(&proxy.url(&site.database.name)).await;
    let client = site.client_of(&gateway, "app", ANY);
    client.subscribe(json!({})).await;
    for (round, mode) in [Mode::Refusing, Mode::Silent, Mode::LosingReplies].into_iter().enumerate() {
        let publish = async || client.publish_with("Idempotency-Key", &round.to_string(), note(round)).await;
        proxy.set(mode);
        let answers = tokio::join!(publish(), client.get("receive?waitSeconds=0"), client.get("/api/ready"));
        for answer in <[_; 3]>::from(answers) {
            assert_eq!(answer.header("retry-after"), "1");
            answer.refuses(503, "unavailable", "database");
        }
        client.get("/api/health").await.is(200);
        proxy.set(Mode::Faithful);
        until("publishing works", async || publish().await.status == 200).await;
        assert_eq!(client.drain().await, [round.to_string()]);
    }
}

#[tokio::test]
async fn a_deaf_listen_is_reported_and_delivery_goes_on() {
    let world = World::new().await;
    let proxy = Proxy::start(&world.database.url).await;
    proxy.set(Mode::Deaf);
    let deaf = world.gateway_via(&proxy.url(&world.database.name)).await;
    let publisher = world.subscriber(json!({})).await;
    deaf.says("LISTEN hears nothing").await;
    let parked = world.client_of(&deaf, "app", ANY).park().await;
    publisher.publish(note(1)).await;
    assert_eq!(parked.await.unwrap().received().id, "1");
}

#[tokio::test]
async fn a_backup_delays_retention_but_never_publishing() {
    let world = World::with("sweep_seconds = 1\n[topics.messages]\nretention_seconds = 1").await;
    let client = world.subscriber(json!({})).await;
    client.publish(note("first")).await;
    let backup = hold(&world.database.url, "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK postern.log IN ACCESS SHARE MODE; SELECT FROM postern.log").await;
    let count = async |rows: &str| world.database.number(&format!("SELECT count(*) FROM {rows}")).await;
    until("retention waits for the backup", async || count("pg_inherits WHERE inhdetachpending").await > 0)
        .await;
    until("the sweep has given up once", async || {
        client.publish(note("meanwhile")).await;
        client.drain().await;
        world.gateway.output().contains("the sweep stopped early")
    })
    .await;
    backup.close().await.unwrap();
    until("retention has caught up", async || count("postern.segments").await == 2).await;
}

#[tokio::test]
async fn a_frozen_gateways_lock_is_taken_from_it() {
    let world = World::new().await;
    let client = world.subscriber(json!({})).await;
    let url = format!("{}&application_name=postern", world.database.url);
    let mut frozen = hold(&url, "BEGIN; SELECT postern.lock(postern.topic_lock(), 1)").await;
    until("publishing works", async || client.post("publish", note(1)).await.status == 200).await;
    assert!(frozen.ping().await.is_err());

    let mut frozen = hold(&url, "BEGIN; SELECT postern.lock(postern.journal_lock(), 1)").await;
    until("receiving works", async || client.get("receive").await.status == 200).await;
    assert!(frozen.ping().await.is_err());
}

#[tokio::test]
async fn aborted_requests_leave_no_transaction_open() {
    let world = World::with("[database]\nconnections = 1").await;
    let client = world.subscriber(json!({})).await;
    let calls = [
        ("POST", "publish"),
        ("GET", "receive"),
        ("POST", "subscribe"),
        ("GET", "/subscriptions"),
        ("GET", "deadletters"),
    ];
    for microseconds in (0..12_000).step_by(200) {
        let abort = |(method, path): (&str, &str)| {
            client
                .request(method.parse().unwrap(), path)
                .body("{}")
                .timeout(Duration::from_micros(microseconds))
                .send()
        };
        join_all(calls.map(abort)).await;
    }
    client.publish(note("last")).await;
    until("the last message arrives", async || client.drain().await.contains(&"last".into())).await;
    let open =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'";
    assert_eq!(world.database.number(open).await, 0);
}
