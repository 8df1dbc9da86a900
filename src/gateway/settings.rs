//! Checking a subscription's settings against the clock, the contracts and what the operator allows.

use super::{Error, Gateway, Result};
use crate::model::{
    filter::{Filter, Key},
    push::Property,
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
        // An open topic takes events of any shape.
        let Some(message_type) = &address.message_type else { return Ok(()) };
        if let Some(filter) = &settings.filter {
            self.check_filter(message_type, filter)
                .map_err(|problem| Error::invalid(format!("filter: {problem}.")))?;
        }
        for (name, property) in settings.push.iter().flat_map(|push| &push.headers) {
            if let Property::Dynamic { from } = property {
                let checked = Key::parse(from).and_then(|key| self.check_key(message_type, &key));
                checked.map_err(|problem| Error::invalid(format!("push: headers: {name:?}: {problem}.")))?;
            }
        }
        Ok(())
    }

    fn check_filter(&self, message_type: &str, filter: &Filter) -> std::result::Result<(), String> {
        if !filter.includes_type(message_type) {
            return Err(format!(
                "includedEventTypes leaves out {message_type}, the only type that this subscription gets"
            ));
        }
        filter.keys().try_for_each(|key| self.check_key(message_type, key))
    }

    /// Refuses a key that no message of the type can have.
    fn check_key(&self, message_type: &str, key: &Key) -> std::result::Result<(), String> {
        let spell =
            |path: &[String]| path.iter().fold("data".to_owned(), |key, step| format!("{key}.{step}"));
        let mistake = match key {
            Key::Attribute(name) if !ENVELOPE_ATTRIBUTES.contains(&name.as_str()) => {
                Some((name.clone(), nearest(name, ENVELOPE_ATTRIBUTES).unwrap_or_default().into()))
            }
            Key::Data(path) => {
                self.contracts().rules_out(message_type, path).map(|nearest| (spell(path), spell(&nearest)))
            }
            _ => None,
        };
        match mistake {
            Some((key, nearest)) => {
                Err(format!("no {message_type} has the key {key:?}; the nearest is {nearest:?}"))
            }
            None => Ok(()),
        }
    }
}
