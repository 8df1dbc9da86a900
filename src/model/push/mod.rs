//! Where and how a subscription's messages are pushed.

mod health;
mod secrets;
mod signing;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

pub use self::{
    health::{Failure, Health, State},
    signing::Signing,
};
use super::{
    destination::{Destination, Handler},
    filter::Key,
    limits::within,
};

/// Stands for a secret in a listing.
pub const HIDDEN: &str = "…";
const MAX_HEADERS: usize = 10;
const MAX_HEADER_BYTES: usize = 4096;
const RESERVED_PREFIXES: [&str; 5] = ["aeg-", "webhook-", "content-", "x-messagingapi-", "proxy-"];
const RESERVED_HEADERS: [&str; 8] =
    ["host", "connection", "transfer-encoding", "upgrade", "te", "trailer", "expect", "keep-alive"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Push {
    pub handler: Handler,
    /// For a webhook or an Azure Function.
    pub url: Option<String>,
    /// For the other Azure handlers.
    pub connection_string: Option<String>,
    /// The queue, topic, hub or hybrid connection, unless the connection string names it.
    pub entity: Option<String>,
    /// By default the bare message, or on an open topic the schema that it was published in.
    pub format: Option<Format>,
    /// Each a string, or `{"from": "data.id"}`. Service Bus and Event Hubs get them as properties.
    #[schema(value_type = Object)]
    pub headers: BTreeMap<String, Property>,
    /// Presents a bearer token from this client-credentials grant.
    pub oauth: Option<OAuth>,
    /// More than one makes the body an array.
    pub max_batch_messages: u32,
    pub max_batch_kilobytes: u32,
    pub max_concurrency: u32,
    /// Requests a second.
    pub max_rate: Option<u32>,
    /// The rest of the retry schedule scales with it.
    pub first_retry_seconds: u32,
    pub timeout_seconds: u32,
    /// Only in the settings.
    #[schema(ignore)]
    pub operator: Option<OperatorOptions>,
    /// Its owner has sent `DELETE` to its `Location`, so registering again resumes it.
    #[schema(ignore)]
    pub unregistered: bool,
}

/// What only a subscription declared in the settings can have. Having it also lifts the address guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OperatorOptions {
    pub skip_validation: bool,
    pub retry_only_connection_failures: bool,
    pub dead_letter_folder: Option<String>,
    /// A storage account's connection string, and a queue in it.
    pub dead_letter_queue: Option<(String, String)>,
    pub routing_log: Option<RoutingLog>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<Credential>,
    /// What the credential's token is for, unless the handler says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    /// The gateway's own.
    AzureIdentity,
}

/// Writes what the Qualitas emulator writes to its queues, in place of the event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RoutingLog {
    /// Each event type, and an endpoint that takes it.
    pub routes: Vec<(String, String)>,
    pub only_unrouted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PushFormat)]
pub enum Format {
    Message,
    #[serde(alias = "cloud_events")]
    CloudEvents,
    #[serde(alias = "event_grid")]
    EventGrid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, or {\"from\": \"data.id\"}")]
pub enum Property {
    Static(String),
    Dynamic { from: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    /// What Auth0 and some others take in place of a scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
}

impl Default for Push {
    fn default() -> Self {
        Self {
            handler: Handler::Webhook,
            url: None,
            connection_string: None,
            entity: None,
            format: None,
            headers: BTreeMap::new(),
            oauth: None,
            max_batch_messages: 1,
            max_batch_kilobytes: 1024,
            max_concurrency: 16,
            max_rate: None,
            first_retry_seconds: 10,
            timeout_seconds: 30,
            operator: None,
            unregistered: false,
        }
    }
}

impl Push {
    /// What to ask the gateway's Azure identity for, if that is the credential.
    pub fn azure_scope(&self) -> Option<&str> {
        let operator = self.operator.as_ref().filter(|operator| operator.credential.is_some())?;
        operator.scope.as_deref().or(self.handler.azure_scope())
    }

    pub fn destination(&self) -> Result<Destination, String> {
        if self.operator.as_ref().is_some_and(|operator| operator.credential.is_some()) {
            return match (self.handler, self.azure_scope(), &self.url, &self.connection_string) {
                (Handler::Relay, ..) => Err("credential: a relay takes a connectionString".into()),
                (_, None, ..) => Err("credential: add scope, such as \"api://<client id>/.default\"".into()),
                (_, _, Some(url), None) => {
                    Destination::with_identity(self.handler, url, self.entity.as_deref())
                }
                _ => Err("credential: it takes a url, and no connectionString".into()),
            };
        }
        Destination::new(
            self.handler,
            self.url.as_deref(),
            self.connection_string.as_deref(),
            self.entity.as_deref(),
            self.oauth.is_some(),
        )
    }

    /// Every URL that pushing would call.
    pub fn urls(&self) -> Result<Vec<Url>, String> {
        let token_url = self
            .oauth
            .as_ref()
            .map(|oauth| Url::parse(&oauth.token_url).map_err(|error| format!("oauth.tokenUrl: {error}")));
        std::iter::once(self.destination().map(|destination| destination.url)).chain(token_url).collect()
    }

    /// Its messages never quote a value, since any of them may be a secret.
    pub fn check(&self) -> Result<(), String> {
        if self.has_hidden_values() {
            return Err(format!("a listing hides secrets behind {HIDDEN}; send the real values"));
        }
        self.check_nothing_is_ignored()?;
        let takes_batches = self.handler.has_url();
        within("maxBatchMessages", self.max_batch_messages, 1..=if takes_batches { 5000 } else { 1 })?;
        within("maxBatchKilobytes", self.max_batch_kilobytes, 1..=1024)?;
        within("maxConcurrency", self.max_concurrency, 1..=256)?;
        within("maxRate", self.max_rate.unwrap_or(1), 1..=1_000_000)?;
        within("firstRetrySeconds", self.first_retry_seconds, 1..=120)?;
        within("timeoutSeconds", self.timeout_seconds, 1..=240)?;
        if self.headers.len() > MAX_HEADERS {
            return Err(format!("headers takes at most {MAX_HEADERS}"));
        }
        self.headers.iter().try_for_each(|(name, value)| {
            check_header(name, value).map_err(|problem| format!("headers: {name:?} {problem}"))
        })
    }

    fn check_nothing_is_ignored(&self) -> Result<(), String> {
        let urls = self.urls()?;
        let has_user = |index: usize| {
            urls.get(index).is_some_and(|url| !url.username().is_empty() || url.password().is_some())
        };
        let sends_headers = self.handler.has_url() || self.handler == Handler::Relay;
        let has_header =
            sends_headers && self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let is_dynamic = self.headers.values().any(|value| matches!(value, Property::Dynamic { .. }));
        let mistakes = [
            (
                [has_header, has_user(0), self.oauth.is_some(), self.azure_scope().is_some()]
                    .into_iter()
                    .filter(|is_set| *is_set)
                    .count()
                    > 1,
                "oauth, credential, an Authorization header and a user in the url all set that header; keep one",
            ),
            (
                self.operator
                    .as_ref()
                    .is_some_and(|operator| operator.scope.is_some() && operator.credential.is_none()),
                "scope is for a credential; oauth has its own",
            ),
            (
                has_user(1),
                "oauth.tokenUrl cannot name a user; that is what clientId and clientSecret are for",
            ),
            (
                self.handler.has_url() && self.entity.is_some(),
                "entity is for queues, hubs and relays; leave it out",
            ),
            (
                is_dynamic && self.max_batch_messages > 1,
                "headers: a batch has no one message to take a value from; set maxBatchMessages to 1",
            ),
            (
                self.handler == Handler::StorageQueue && !self.headers.is_empty(),
                "headers: a Storage Queue carries none",
            ),
            (
                self.handler == Handler::AzureFunction && self.format == Some(Format::Message),
                "format: a function's trigger takes eventGrid or cloudEvents; for the bare message use the handler webhook",
            ),
        ];
        mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, advice)| Err(advice.into()))
    }
}

/// `WebHook-Allowed-Rate`, unless it is `*` or says nothing usable.
pub fn per_minute(allowed_rate: &str) -> Option<i32> {
    allowed_rate.trim().parse().ok().filter(|rate| *rate > 0)
}

fn check_header(name: &str, value: &Property) -> Result<(), String> {
    let name = name.to_ascii_lowercase();
    if !(1..=100).contains(&name.len())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        return Err("is not a header's name".into());
    }
    if RESERVED_HEADERS.contains(&name.as_str())
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    {
        return Err("is set by Postern".into());
    }
    match value {
        Property::Dynamic { from } => Key::parse(from).map(drop),
        Property::Static(text) if text.len() > MAX_HEADER_BYTES || text.contains(char::is_control) => {
            Err(format!("takes at most {MAX_HEADER_BYTES} bytes, and no control character"))
        }
        Property::Static(_) => Ok(()),
    }
}
