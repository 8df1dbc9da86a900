#![cfg(unix)]

use std::sync::atomic::Ordering::SeqCst;

use crate::support::{
    proxy::{Mode, Proxy},
    *,
};

#[tokio::test]
async fn doctor_names_what_would_cost_data_or_speed() {
    let site = Site::new("").await;
    let (healthy, report) = site.doctor(&site.database.url).await;
    assert!(
        healthy && report.lines().all(|line| line.starts_with("ok")) && report.contains("LISTEN works"),
        "{report}"
    );
    assert_eq!(site.database.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'postern'").await, 0);

    site.set_systems(&[system("app", &["publish_invoce.*"])]);
    site.write("schemas/typed.json", r#"{"properties": {"Required": {"max_length": 2}}}"#);
    site.issuer.state.down.store(true, SeqCst);
    site.database
        .execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", site.database.name))
        .await;
    let proxy = Proxy::start(&site.database.url).await;
    proxy.set(Mode::Deaf);
    let (healthy, report) = site.doctor(&proxy.url(&site.database.name)).await;
    assert!(!healthy && !report.contains("Required"), "{report}");
    for finding in [
        "publish_invoce.* of app matches nothing",
        "typed has max_length, which has no effect; write maxLength",
        "problem  issuers",
        "synchronous_commit is off",
        "LISTEN hears nothing",
    ] {
        assert!(report.contains(finding), "{report}");
    }

    proxy.set(Mode::Refusing);
    site.write("schemas/broken.json", "{");
    let (_, report) = site.doctor(&proxy.url(&site.database.name)).await;
    assert!(
        report.contains("broken.json")
            && report.contains("check --database-url")
            && report.contains("3 problems"),
        "{report}"
    );
}

#[tokio::test]
async fn doctor_notices_a_type_that_the_settings_move_to_another_topic() {
    let world = World::new().await;
    world.set_settings("[topics.finance]\ntypes = [\"invoice.*\"]");
    let (_, report) = world.doctor(&world.database.url).await;
    assert!(report.contains("move invoice.booked.v1 from the topic messages to finance"), "{report}");
    assert!(!report.contains(CUSTOMER), "{report}");
}
