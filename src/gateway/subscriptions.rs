//! Subscribing, unsubscribing, seeking and listing.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    Caller, Error, Gateway, Result, Status, Target,
    access::{Use, audit, missing_role},
};
use crate::{
    broker,
    config::DeclaredSubscription,
    model::{
        filter::Filter,
        subscription::{Address, Patch, Settings, Start},
        text::nearest,
    },
};

const LISTED_AT_ONCE: usize = 4;
const ENVELOPE_ATTRIBUTES: [&str; 7] =
    ["id", "type", "source", "time", "subject", "clienttrackingid", "traceparent"];

impl Gateway {
    /// Creates the subscription, or changes the settings that `patch` names.
    pub async fn subscribe(&self, caller: &Caller, target: Target<'_>, patch: Patch) -> Result<Status> {
        if patch.only_pauses() && self.owner(caller, target.system, Use::Administer("")).is_err() {
            let address = self.authorize(caller, target, Use::Operate("pause"))?;
            return Ok(self.broker.amend(&address, patch).await?);
        }
        let address = self.authorize(caller, target, Use::Administer("subscribe"))?;
        self.subscribe_at(&address, patch).await
    }

    pub async fn unsubscribe(&self, caller: &Caller, target: Target<'_>) -> Result<()> {
        Ok(self.broker.unsubscribe(&self.authorize(caller, target, Use::Administer("unsubscribe"))?).await?)
    }

    pub async fn seek(&self, caller: &Caller, target: Target<'_>, to: Start) -> Result<Status> {
        let address = self.authorize(caller, target, Use::Operate("seek"))?;
        self.check_start("to", to)?;
        Ok(self.broker.seek(&address, to).await?)
    }

    pub async fn subscriptions(&self, caller: &Caller, system: Option<&str>) -> Result<Vec<Status>> {
        let (system, is_own) = self.owner(caller, system, Use::Operate("list"))?;
        if !is_own {
            audit(caller, "list", &system);
        }
        let inspect = |address: Address| async move {
            match self.broker.inspect(&address).await {
                Err(broker::Error::NoSubscription) => Ok(None),
                status => status.map(Some),
            }
        };
        let statuses =
            stream::iter(self.broker.addresses(Some(&system)).await?).map(inspect).buffered(LISTED_AT_ONCE);
        Ok(statuses.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub(super) async fn declare_subscriptions(&self) -> std::result::Result<(), String> {
        for (index, declared) in self.config.subscriptions.iter().enumerate() {
            self.declare(declared).await.map_err(|error| format!("subscriptions[{index}]: {error}"))?;
        }
        Ok(())
    }

    async fn declare(&self, declared: &DeclaredSubscription) -> Result<()> {
        let DeclaredSubscription { system, message_type, name, patch } = declared.clone();
        let unknown = || {
            Error::invalid(format!(
                "type: there is no schema {message_type}.json; add it, or remove this entry"
            ))
        };
        let topic = self.contracts().get(&message_type).ok_or_else(unknown)?.topic.clone();
        // One whose time has passed stays expired rather than stopping the start.
        let has_expired = self.settings_alone(&patch)?.expires_at.is_some_and(|at| at <= self.broker.now());
        if !has_expired {
            self.subscribe_at(&Address { system, message_type, name, topic }, patch).await?;
        }
        Ok(())
    }

    async fn subscribe_at(&self, address: &Address, patch: Patch) -> Result<Status> {
        // An admin cannot give a system what its own roles would not.
        let rbac = self.rbac();
        let owner = rbac.system(&address.system);
        let owner = owner
            .ok_or_else(|| Error::invalid(format!("system: rbac.json has no system {}.", address.system)))?;
        if !owner.may_subscribe(&address.message_type) {
            return Err(missing_role("subscribe", &address.system, &address.message_type));
        }
        self.check_start("startFrom", patch.start_from)?;
        self.check_settings(&address.message_type, &self.settings_alone(&patch)?)?;
        Ok(self.broker.subscribe(address, patch, self.config.subscription_defaults.settings.clone()).await?)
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

    fn check_settings(&self, message_type: &str, settings: &Settings) -> Result<()> {
        if settings.expires_at.is_some_and(|at| at <= self.broker.now()) {
            return Err(Error::invalid("expiresAt is in the past; use a later time, or unsubscribe."));
        }
        for recipient in &settings.dead_letter_emails {
            let email = self.config.email.as_ref().ok_or("the operator has not set up [email]".to_owned());
            email
                .and_then(|email| email.recipient(recipient))
                .map_err(|problem| Error::invalid(format!("deadLetterEmails: {problem}.")))?;
        }
        let checked =
            settings.filter.as_ref().map_or(Ok(()), |filter| self.check_filter(message_type, filter));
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
