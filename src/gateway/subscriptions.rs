//! Subscribing, unsubscribing, seeking and listing.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    Caller, Error, Gateway, Result, Status, Target,
    access::{Use, audit},
};
use crate::{
    broker,
    config::DeclaredSubscription,
    model::{
        Name, OWN_SYSTEM,
        filter::Filter,
        subscription::{Address, Patch, Settings, Start},
        text::nearest,
    },
};

const LISTED_AT_ONCE: usize = 4;
const ENVELOPE_ATTRIBUTES: [&str; 11] = [
    "id",
    "type",
    "source",
    "time",
    "subject",
    "clienttrackingid",
    "traceparent",
    "dataversion",
    "dataschema",
    "datacontenttype",
    "partitionkey",
];

impl Gateway {
    /// Creates the subscription, or changes the settings that `patch` names.
    pub async fn subscribe(&self, caller: &Caller, target: Target<'_>, patch: Patch) -> Result<Status> {
        if patch.only_pauses() && self.owner(caller, target.system, Use::Administer("")).is_err() {
            let address = self.authorize(caller, target, Use::Operate("pause"))?;
            let (detail, mut status) = (patch.describe(), self.broker.amend(&address, patch).await?);
            self.record_change(caller, "subscribe", &address, &detail).await;
            Arc::make_mut(&mut status.settings).signing = None;
            self.subscribed.notify_one();
            return Ok(status);
        }
        let address = self.authorize(caller, target, Use::Administer("subscribe"))?;
        self.check_owner(&address)?;
        if let Some(push) = &self.settings_alone(&patch)?.push {
            self.check_destination(&address, push).await?;
        }
        let (detail, status) = (patch.describe(), self.subscribe_at(&address, patch).await?);
        if status.was_changed {
            self.record_change(caller, "subscribe", &address, &detail).await;
        }
        Ok(status)
    }

    /// Pauses a push subscription until its owner registers again, which keeps its backlog.
    pub async fn unregister(&self, caller: &Caller, target: Target<'_>) -> Result<()> {
        let address = self.authorize(caller, target, Use::Administer("unregister"))?;
        self.broker.amend(&address, Patch::unregister()).await?;
        self.record_change(caller, "unregister", &address, "").await;
        self.subscribed.notify_one();
        Ok(())
    }

    pub async fn subscription(&self, caller: &Caller, target: Target<'_>) -> Result<Status> {
        Ok(self.broker.inspect(&self.authorize(caller, target, Use::Operate("view"))?).await?)
    }

    pub async fn unsubscribe(&self, caller: &Caller, target: Target<'_>) -> Result<()> {
        let address = self.authorize(caller, target, Use::Administer("unsubscribe"))?;
        if self.broker.unsubscribe(&address).await? {
            self.record_change(caller, "unsubscribe", &address, "").await;
        }
        Ok(())
    }

    pub async fn seek(&self, caller: &Caller, target: Target<'_>, to: Start) -> Result<Status> {
        let address = self.authorize(caller, target, Use::Operate("seek"))?;
        self.check_start("to", to)?;
        let status = self.broker.seek(&address, to).await?;
        self.record_change(caller, "seek", &address, &to.to_string()).await;
        Ok(status)
    }

    /// The system `*` stands for all that the caller may look at.
    pub async fn subscriptions(&self, caller: &Caller, system: Option<&str>) -> Result<Vec<Status>> {
        if system == Some("*") {
            audit(caller, "list", "*");
            return self.statuses(self.visible_addresses(caller).await?).await;
        }
        let (system, is_own) = self.owner(caller, system, Use::Operate("list"))?;
        if !is_own {
            audit(caller, "list", &system);
        }
        self.statuses(self.broker.addresses(Some(&system)).await?).await
    }

    /// For addresses that the caller has been found to see.
    pub async fn statuses(&self, addresses: Vec<Address>) -> Result<Vec<Status>> {
        let inspect = |address: Address| async move {
            match self.broker.inspect(&address).await {
                Err(broker::Error::NoSubscription) => Ok(None),
                status => status.map(Some),
            }
        };
        let statuses = stream::iter(addresses).map(inspect).buffered(LISTED_AT_ONCE);
        Ok(statuses.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub(super) async fn declare_subscriptions(&self) -> std::result::Result<(), String> {
        for (index, declared) in self.config.subscriptions.iter().enumerate() {
            self.declare_typed(declared).await.map_err(|error| format!("subscriptions[{index}]: {error}"))?;
        }
        for (topic, settings) in self.config.topics.iter().filter(|(_, settings)| !settings.disabled) {
            for (name, declared) in &settings.subscriptions {
                let address = Address {
                    system: Name::trusted(OWN_SYSTEM),
                    message_type: None,
                    name: name.clone(),
                    topic: topic.clone(),
                };
                self.declare(&address, declared.0.clone())
                    .await
                    .map_err(|error| format!("topics.{topic}.subscriptions.{name}: {error}"))?;
            }
        }
        Ok(())
    }

    async fn declare_typed(&self, declared: &DeclaredSubscription) -> Result<()> {
        let DeclaredSubscription { system, message_type, name, patch } = declared.clone();
        let unknown = || {
            Error::invalid(format!(
                "type: there is no schema {message_type}.json; add it, or remove this entry"
            ))
        };
        let topic = self.contracts().get(&message_type).ok_or_else(unknown)?.topic.clone();
        self.declare(&Address { system, message_type: Some(message_type), name, topic }, patch).await
    }

    async fn declare(&self, address: &Address, patch: Patch) -> Result<()> {
        self.check_owner(address)?;
        // One whose time has passed stays expired rather than stopping the start.
        if self.settings_alone(&patch)?.expires_at.is_none_or(|at| at > self.broker.now()) {
            self.subscribe_at(address, patch).await?;
        }
        Ok(())
    }

    async fn subscribe_at(&self, address: &Address, patch: Patch) -> Result<Status> {
        self.check_start("startFrom", patch.start_from)?;
        self.check_settings(address, &self.settings_alone(&patch)?)?;
        let status =
            self.broker.subscribe(address, patch, self.config.subscription_defaults.settings.clone()).await?;
        if status.settings.signing.is_some() {
            self.subscribed.notify_one();
        }
        Ok(status)
    }

    fn settings_alone(&self, patch: &Patch) -> Result<Settings> {
        let defaults = &self.config.subscription_defaults.settings;
        patch.apply(defaults, defaults).map_err(Error::invalid)
    }

    fn check_start(&self, key: &str, start: Start) -> Result<()> {
        // A caller's clock may be a little ahead.
        if matches!(start, Start::At(time) if time > self.broker.now().plus_seconds(60)) {
            return Err(Error::invalid(format!("{key} is in the future; use \"now\" or an earlier time.")));
        }
        Ok(())
    }

    fn check_settings(&self, address: &Address, settings: &Settings) -> Result<()> {
        if settings.expires_at.is_some_and(|at| at <= self.broker.now()) {
            return Err(Error::invalid("expiresAt is in the past; use a later time, or unsubscribe."));
        }
        for recipient in &settings.dead_letter_emails {
            let email = self.config.email.as_ref().ok_or("the operator has not set up [email]".to_owned());
            email
                .and_then(|email| email.recipient(recipient))
                .map_err(|problem| Error::invalid(format!("deadLetterEmails: {problem}.")))?;
        }
        let checked = settings
            .filter
            .as_ref()
            .zip(address.message_type.as_ref())
            .map_or(Ok(()), |(filter, message_type)| self.check_filter(message_type, filter));
        checked.map_err(|problem| Error::invalid(format!("filter: {problem}.")))
    }

    /// Refuses a filter that reads something no message of the type can have.
    fn check_filter(&self, message_type: &str, filter: &Filter) -> std::result::Result<(), String> {
        let ruled_out = |key: &str, nearest: &str| {
            format!("no {message_type} has the key {key:?}; the nearest is {nearest:?}")
        };
        if !filter.includes_type(message_type) {
            return Err(format!(
                "includedEventTypes leaves out {message_type}, the only type that this subscription gets"
            ));
        }
        if let Some(attribute) =
            filter.attributes().find(|attribute| !ENVELOPE_ATTRIBUTES.contains(attribute))
        {
            return Err(ruled_out(attribute, nearest(attribute, ENVELOPE_ATTRIBUTES).unwrap_or_default()));
        }
        let contracts = self.contracts();
        let key = |path: &[String]| path.iter().fold("data".to_owned(), |key, step| format!("{key}.{step}"));
        let mistake =
            filter.data_paths().find_map(|path| Some((path, contracts.rules_out(message_type, path)?)));
        mistake.map_or(Ok(()), |(path, nearest)| Err(ruled_out(&key(path), &key(&nearest))))
    }
}
