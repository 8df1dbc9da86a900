//! What a subscription is called, how it is set, and how its messages are referred to.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    Name, Position, Timestamp,
    filter::Filter,
    push::{Push, Signing},
};

pub const DEFAULT_NAME: &str = "default";
pub const LOCK_SECONDS: RangeInclusive<u32> = 1..=86_400;
pub const WAIT_SECONDS: RangeInclusive<u32> = 0..=120;
pub const DELAY_SECONDS: RangeInclusive<u32> = 0..=604_800;
const MAX_DELIVERY_COUNT: RangeInclusive<u32> = 1..=10_000;
const TIME_TO_LIVE_SECONDS: RangeInclusive<u32> = 1..=315_360_000;
const MAX_EMAILS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub system: Name,
    /// `None` for everything on an open topic.
    pub message_type: Option<Name>,
    pub name: Name,
    pub topic: Name,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.system, self.stream(), self.name)
    }
}

impl Address {
    /// Its message type, or its open topic.
    pub fn stream(&self) -> &Name {
        self.message_type.as_ref().unwrap_or(&self.topic)
    }

    /// The URL of one of its calls, from the base path on.
    pub fn path(&self, call: &str) -> String {
        match &self.message_type {
            Some(message_type) => format!("/message/{message_type}/{call}?subscription={}", self.name),
            None => format!("/topics/{}/eventsubscriptions/{}/{call}", self.topic, self.name),
        }
    }
}

/// Where a subscription's messages come from: the log, or its own redriven dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Log,
    Redriven,
}

/// One message of one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub source: Source,
    pub position: Position,
}

/// The random id of a journal entry, which also names the locks that the entry took. 0 is none.
pub type EntryId = i64;

/// Counts a subscription's fresh starts: subscribing anew and seeking. Tokens do not outlive theirs.
pub type Epoch = i32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schema(as = SubscriptionSettings)]
pub struct Settings {
    /// How long a received message stays locked.
    #[schema(minimum = 1, maximum = 86400)]
    pub lock_seconds: u32,
    /// Deliveries before a message becomes a dead letter.
    #[schema(minimum = 1, maximum = 10000)]
    pub max_delivery_count: u32,
    /// How long after it was accepted an unsettled message becomes a dead letter.
    #[schema(minimum = 1, maximum = 315360000)]
    pub time_to_live_seconds: u32,
    /// When the subscription removes itself.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Deliver the messages of each ordering key one at a time, in order.
    pub ordered: bool,
    /// Keep the backlog but deliver nothing.
    pub paused: bool,
    #[schema(value_type = Option<super::filter::Definition>)]
    pub filter: Option<Filter>,
    /// Who is sent a digest of new dead letters.
    #[schema(max_items = 20)]
    pub dead_letter_emails: Vec<String>,
    /// Has Postern deliver the messages, rather than wait to be asked.
    pub push: Option<Push>,
    /// Postern's to set, and never listed.
    #[schema(ignore, value_type = Object)]
    pub signing: Option<Signing>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lock_seconds: 60,
            max_delivery_count: 10,
            time_to_live_seconds: 604_800,
            expires_at: None,
            ordered: false,
            paused: false,
            filter: None,
            dead_letter_emails: Vec::new(),
            push: None,
            signing: None,
        }
    }
}

impl Settings {
    /// As they may be listed.
    pub fn without_secrets(&self) -> Map<String, Value> {
        let mut listed = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        listed.remove("signing");
        listed.insert("push".into(), self.push.as_ref().map_or(Value::Null, Push::without_secrets));
        listed
    }
}

/// Subscribe's body: the settings to change, and where a new subscription starts.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub start_from: Start,
    pub rotates_secret: bool,
    /// Pauses a push subscription until its owner sends `push` again.
    unregisters: bool,
    keys: Map<String, Value>,
}

impl Patch {
    pub fn new(mut keys: Map<String, Value>) -> Result<Self, String> {
        if keys.contains_key("signing") {
            return Err(
                "signing: Postern makes the secret; ask for a new one with rotateSigningSecret".into()
            );
        }
        fn take<T: serde::de::DeserializeOwned + Default>(
            keys: &mut Map<String, Value>,
            key: &str,
        ) -> Result<T, String> {
            let value = serde_json::from_value::<Option<T>>(keys.remove(key).unwrap_or_default());
            Ok(value.map_err(|error| format!("{key}: {error}"))?.unwrap_or_default())
        }
        Ok(Self {
            start_from: take(&mut keys, "startFrom")?,
            rotates_secret: take(&mut keys, "rotateSigningSecret")?,
            unregisters: false,
            keys,
        })
    }

    pub fn unregister() -> Self {
        Self { unregisters: true, ..Self::default() }
    }

    /// Makes every key that it leaves out go back to its default.
    pub fn replacing_all(mut self) -> Self {
        let keys = serde_json::json!(Settings::default()).as_object().cloned().unwrap_or_default();
        keys.into_iter()
            .filter(|(key, _)| key != "signing")
            .for_each(|(key, _)| _ = self.keys.entry(key).or_insert(Value::Null));
        self
    }

    /// For the audit log: the keys, and no values, which may be secrets.
    pub fn describe(&self) -> String {
        let keys = self.keys.iter().map(|(key, value)| {
            if value.is_boolean() || value.is_number() { format!("{key}={value}") } else { key.clone() }
        });
        keys.chain(self.rotates_secret.then(|| "rotateSigningSecret".into())).collect::<Vec<_>>().join(", ")
    }

    pub fn pushes(&self) -> bool {
        self.keys.get("push").is_some_and(Value::is_object)
    }

    pub fn only_pauses(&self) -> bool {
        self.keys.len() == 1 && self.keys.contains_key("paused") && !self.rotates_secret
    }

    /// `current` with this patch's keys changed; a `null` goes back to `defaults`.
    pub fn apply(&self, current: &Settings, defaults: &Settings) -> Result<Settings, String> {
        let (mut merged, defaults) = (serde_json::json!(current), serde_json::json!(defaults));
        if current.push.as_ref().is_some_and(|push| push.unregistered) && self.keys.contains_key("push") {
            merged["paused"] = false.into();
        }
        if self.unregisters {
            merged["push"]
                .as_object_mut()
                .ok_or("the subscription is not pushed")?
                .insert("unregistered".into(), true.into());
            merged["paused"] = true.into();
        }
        for (key, value) in &self.keys {
            merged[key] = if value.is_null() { defaults[key].clone() } else { value.clone() };
        }
        // Through text, since a `Value` reports every mistyped number as just "invalid number".
        let text = merged.to_string();
        let settings: Settings = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(
            &text,
        ))
        .map_err(|error| {
            let problem = error.to_string().replace("`signing`", "`startFrom`, `rotateSigningSecret`");
            problem.split(" at line ").next().unwrap_or_default().to_owned()
        })?;
        within("lockSeconds", settings.lock_seconds, LOCK_SECONDS)?;
        within("maxDeliveryCount", settings.max_delivery_count, MAX_DELIVERY_COUNT)?;
        within("timeToLiveSeconds", settings.time_to_live_seconds, TIME_TO_LIVE_SECONDS)?;
        settings.push.iter().try_for_each(Push::check).map_err(|problem| format!("push: {problem}"))?;
        // PostgreSQL cannot read JSON that has one.
        if text.replace("\\\\", "").contains("\\u0000") {
            return Err("a setting cannot contain NUL".into());
        }
        if settings.dead_letter_emails.len() > MAX_EMAILS {
            return Err(format!("deadLetterEmails takes at most {MAX_EMAILS} addresses"));
        }
        Ok(settings)
    }
}

pub fn within(key: &str, value: u32, range: RangeInclusive<u32>) -> Result<u32, String> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(format!("{key} is {value}, but must be from {} to {}", range.start(), range.end()))
}

/// Where a subscription starts, or seeks to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Start {
    Earliest,
    #[default]
    Now,
    At(Timestamp),
}

impl fmt::Display for Start {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => formatter.write_str("earliest"),
            Self::Now => formatter.write_str("now"),
            Self::At(time) => time.fmt(formatter),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "now" => Ok(Self::Now),
            _ => Timestamp::from_str(&text)
                .map(Self::At)
                .map_err(|error| format!("expected \"earliest\", \"now\" or a time; {error}")),
        }
    }
}
