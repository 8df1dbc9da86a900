//! Checks a deployment without changing it, and names what would cost data or speed.

mod outboxes;
mod report;
mod stored;

use anyhow::{Result, ensure};

use self::report::Report;
use super::Options;
use crate::{
    auth::Authenticator,
    config::Config,
    gateway::{Sources, check_declared},
    model::is_system_event,
    store::{Database, Diagnosis, Store},
};

const OLD_SNAPSHOT_TRANSACTIONS: i32 = 100_000;
const OLD_SNAPSHOT_MINUTES: i32 = 30;

pub async fn run(options: &Options) -> Result<()> {
    let mut report = Report::default();
    if let Some(config) =
        report.unless_failed("settings", options.config().and_then(|config| Ok(config.with_secrets()?)))
    {
        report.ok("settings", config.file.display());
        for key in &config.unhonoured {
            report.warn("settings", format!("{key} has no effect in Postern"));
        }
        check_files(&mut report, &config);
        check_issuers(&mut report, &config).await?;
        match &options.database_url {
            Some(url) => check_database(&mut report, &config, url).await,
            None => report.ok(
                "database",
                "embedded, with Postern's own settings; pass --database-url to check another",
            ),
        }
        outboxes::check(&mut report, &config, options.database_url.as_deref()).await;
    }
    report.unprinted.map_or(Ok(()), Err)?;
    ensure!(
        report.problems == 0,
        "{} to mend",
        if report.problems == 1 { "1 problem".into() } else { format!("{} problems", report.problems) }
    );
    Ok(())
}

fn check_files(report: &mut Report, config: &Config) {
    let contracts = Sources::read(config).contracts(config);
    let contracts = report.unless_failed("schemas", contracts);
    if let Some(contracts) = &contracts {
        let own = contracts.types().filter(|each| !is_system_event(&each.name));
        report.ok("schemas", format!("{} message types", own.count()));
        for each in contracts.types() {
            for (keyword, rule) in each.checker.schema.misspelt_rules() {
                report.warn(
                    "schemas",
                    format!("{} has {keyword}, which has no effect; write {rule}", each.name),
                );
            }
        }
    }
    let rbac = Sources::read(config).rbac(config);
    let Some((rbac, contracts)) = report.unless_failed("rbac.json", rbac).zip(contracts) else { return };
    report.ok("rbac.json", format!("{} systems", rbac.systems().count()));

    let types: Vec<_> = contracts.types().map(|each| &*each.name).collect();
    let open_topics: Vec<_> =
        config.topics.iter().filter(|(_, topic)| topic.is_open()).map(|(name, _)| &**name).collect();
    for (system, role) in rbac.idle_roles(&types, &open_topics) {
        report.warn(
            "rbac.json",
            format!("the role {role} of {system} matches nothing; check its spelling, or remove it"),
        );
    }
    report.unless_failed("settings", check_declared(config, &contracts, &rbac));
}

async fn check_issuers(report: &mut Report, config: &Config) -> Result<()> {
    if config.issuers.is_empty() {
        report.warn("issuers", "there are none, so `serve` takes no bearer tokens; add an [[issuers]] table");
    }
    for issuer in Authenticator::new(&config.issuers, None)?.issuers {
        let url = issuer.settings.url();
        match issuer.refresh().await {
            Ok(()) => report.ok("issuers", format!("{url} publishes usable keys")),
            Err(error) => report.fail(
                "issuers",
                format!("{url}: {error}; check that address, and that this machine can reach it"),
            ),
        }
    }
    Ok(())
}

async fn check_database(report: &mut Report, config: &Config, url: &str) {
    let Some(store) =
        report.unless_failed("database", Database::new(url, config.database.clone())).map(Store::new)
    else {
        return;
    };
    let diagnosis = store
        .diagnose()
        .await
        .map_err(|error| format!("{error}; check --database-url, and that the server is up"));
    let Some(diagnosis) = report.unless_failed("database", diagnosis) else { return };
    report.ok("database", format!("PostgreSQL {}", diagnosis.version));
    check_server(report, &diagnosis);
    let checked = stored::check(report, config, &store).await;
    report.unless_failed("database", checked);
    if store.hears_itself().await.unwrap_or(false) {
        report.ok("database", "LISTEN works");
    } else if !config.database.transaction_pooler {
        report.warn(
            "database",
            "LISTEN hears nothing, so gateways wake each other by polling; \
             connect directly, or set database.transaction_pooler behind a pooler",
        );
    }
    store.close().await;
}

fn check_server(report: &mut Report, server: &Diagnosis) {
    let waits_for_standby = server.names_synchronous_standbys && server.synchronous_commit != "local";
    let problems = [
        (server.version_number < 150_000, "the server is too old; upgrade to PostgreSQL 15 or later"),
        (
            !server.fsync && !server.is_neon,
            "fsync is off, so a power cut can lose accepted messages; set fsync = on",
        ),
        (
            server.isolation != "read committed",
            "Postern refuses this isolation; set default_transaction_isolation = 'read committed' for its role",
        ),
    ];
    for (_, finding) in problems.iter().filter(|(found, _)| *found) {
        report.fail("database", finding);
    }
    let warnings = [
        (
            server.synchronous_commit == "off",
            "synchronous_commit is off; Postern turns it on for its messages, but set it to on for its role",
        ),
        (
            !server.full_page_writes && !server.is_neon,
            "full_page_writes is off, which is safe only on storage that never tears a page; otherwise set it to on",
        ),
        (
            server.standbys > 0 && !waits_for_standby,
            "replication is asynchronous, so promoting a standby can lose accepted messages; \
             set synchronous_standby_names, with synchronous_commit = on",
        ),
        (!server.has_lz4, "the server was built without lz4, which slows batches; use a build that has it"),
        (
            server.snapshot_age > OLD_SNAPSHOT_TRANSACTIONS || server.snapshot_minutes > OLD_SNAPSHOT_MINUTES,
            "an old snapshot keeps vacuum from freeing space; find it by backend_xmin in pg_stat_activity, and end it",
        ),
    ];
    for (_, finding) in warnings.iter().filter(|(found, _)| *found) {
        report.warn("database", finding);
    }
}
