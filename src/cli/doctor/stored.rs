//! Where the database and the files disagree.

use super::Report;
use crate::{
    broker::unreadable_cause,
    config::Config,
    contracts::Contracts,
    gateway::{Entitlements, Sources, recorded_contract},
    model::subscription::Settings,
    store::{Listed, Listing, Requests, Result, Schema, Store, StoredTopic, Topic},
};

pub async fn check(report: &mut Report, config: &Config, store: &Store) -> Result<()> {
    let schema = store.schema().await?;
    if schema == Schema::Absent {
        return Ok(());
    }
    let contracts = Sources::read(config).contracts(config);
    for (message_type, topic) in store.homes().await? {
        let configured = config.home_of(&message_type);
        if configured != topic
            && contracts.as_ref().is_ok_and(|contracts| contracts.get(&message_type).is_some())
        {
            let finding = format!(
                "the settings move {message_type} from the topic {topic} to {configured}, which Postern refuses \
                 while messages or subscriptions depend on {topic}; unsubscribe and wait out its retention first"
            );
            report.warn("database", finding);
        }
    }
    if schema != Schema::Current {
        report.ok(
            "database",
            "the next start upgrades it, and gateways of the earlier release then stop serving",
        );
        return Ok(());
    }
    check_contracts(report, config, store).await?;
    let topics = store.topics().await?;
    for topic in topics.iter().filter(|topic| !config.topics.contains_key(&topic.name)) {
        let fate = topic.retention.map_or(
            "its retention is unknown, so its messages are kept; put it back for one start to record one"
                .into(),
            |retention| format!("its messages still go after {} s", retention.message_seconds),
        );
        report.warn("database", format!("the topic {} has left the settings; {fate}", topic.name));
    }
    check_subscriptions(report, config, store, &topics).await
}

async fn check_contracts(report: &mut Report, config: &Config, store: &Store) -> Result<()> {
    let Ok(folder) = Sources::read(config).folder(config, &Contracts::default()) else { return Ok(()) };
    for version in store.latest_contracts().await? {
        let name = &version.message_type;
        if !folder.has_file(name) && !version.is_removal() {
            report.warn(
                "schemas",
                format!("{name} has no file here, and is retired once no running gateway has one"),
            );
        }
        if folder.contracts.get(name).is_some_and(|edit| edit.digest[..] != version.digest)
            && !config.allow_breaking_reloads
        {
            match folder.refusal(&recorded_contract(store, &version, config.home_of(name)).await?) {
                Some(refusal) => report.fail(
                    "schemas",
                    format!(
                        "gateways refuse this edit, and enforce revision {}: {refusal}",
                        version.revision
                    ),
                ),
                None => report.ok(
                    "schemas",
                    format!("{name} differs from the contract in force, and a gateway would adopt it"),
                ),
            }
        }
    }
    Ok(())
}

async fn check_subscriptions(
    report: &mut Report,
    config: &Config,
    store: &Store,
    topics: &[StoredTopic],
) -> Result<()> {
    let (incarnation, Ok(files)) = (store.adopt().await?, Sources::read(config).load(config)) else {
        return Ok(());
    };
    let (contracts, now) = (&files.folder.contracts, chrono::Utc::now().into());
    let grants = store.access_requests(Requests::in_force()).await?;
    let entitlements = Entitlements { config, rbac: &files.rbac.with_grants(&grants), contracts };
    for Listed { address, settings, .. } in store.subscriptions(Listing::All).await? {
        let Some(stored) = topics.iter().find(|topic| topic.name == address.topic) else { continue };
        let settings = Settings::salvage(&settings.unwrap_or_default());
        let journal = store.read_journal(Topic { id: stored.id, incarnation }, &address, 0).await?;
        if let Some(cause) = journal.and_then(|(_, entries)| unreadable_cause(&entries)) {
            report.fail(
                "subscriptions",
                format!("the journal of {address} cannot be read: {cause}; upgrade, or unsubscribe"),
            );
        } else if let Err(refusal) = entitlements.check_delivery(&address, &settings) {
            report.warn("subscriptions", format!("{address} delivers nothing. {refusal}"));
        } else if address.message_type.is_some()
            && contracts.taken_by(&address).all(|each| each.is_past_sunset(now))
        {
            report
                .warn("subscriptions", format!("{address} is to a retired type; drain it, and unsubscribe"));
        } else if settings.declared.is_some() && config.declaration(&address).is_none() {
            report.warn(
                "subscriptions",
                format!(
                    "{address} is no longer declared, and goes on collecting; unsubscribe if nobody needs it"
                ),
            );
        }
    }
    Ok(())
}
