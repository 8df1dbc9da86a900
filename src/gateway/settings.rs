//! Checking a subscription's settings against the clock, the contracts and what the operator allows.

use super::{Error, Gateway, Result};
use crate::model::{
    filter::Filter,
    subscription::{Address, Patch, Settings, Start},
    text::nearest,
};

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
    /// What a patch would make of a new subscription.
    pub(super) fn settings_alone(&self, patch: &Patch) -> Result<Settings> {
        let defaults = &self.config.subscription_defaults.settings;
        patch.apply(defaults, defaults).map_err(Error::invalid)
    }

    pub(super) fn check_start(&self, key: &str, start: Start) -> Result<()> {
        // A caller's clock may be a little ahead.
        if matches!(start, Start::At(time) if time > self.broker.now().plus_seconds(60)) {
            return Err(Error::invalid(format!("{key} is in the future; use \"now\" or an earlier time.")));
        }
        Ok(())
    }

    pub(super) fn check_settings(&self, address: &Address, settings: &Settings) -> Result<()> {
        if settings.expires_at.is_some_and(|at| at <= self.broker.now()) {
            return Err(Error::invalid("expiresAt is in the past; use a later time, or unsubscribe."));
        }
        for recipient in &settings.dead_letter_emails {
            let email = self.config.email.as_ref().ok_or("the operator has not set up [email]".to_owned());
            email
                .and_then(|email| email.recipient(recipient))
                .map_err(|problem| Error::invalid(format!("deadLetterEmails: {problem}.")))?;
        }
        if let (Some(filter), Some(message_type)) = (&settings.filter, &address.message_type) {
            self.check_filter(message_type, filter)
                .map_err(|problem| Error::invalid(format!("filter: {problem}.")))?;
        }
        Ok(())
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
