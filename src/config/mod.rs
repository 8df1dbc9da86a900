//! The settings file. Every key is optional, and paths are relative to the file.

mod azure_identity;
mod email;
mod emulator;
mod file;
mod issuers;
mod load;
mod outboxes;
mod password;
mod secret;
mod sections;
mod subscriptions;
mod topics;

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use url::Url;

use self::sections::seconds;
pub use self::{
    azure_identity::azure_token,
    email::{EmailSettings, SmtpTls},
    file::{FileError, read_text},
    issuers::IssuerSettings,
    outboxes::OutboxSettings,
    password::Password,
    secret::Secret,
    sections::{CertificateSettings, DashboardSettings, DatabaseSettings, PushSettings},
    subscriptions::{DeclaredSubscription, SubscriptionDefaults},
    topics::TopicSettings,
};
use crate::model::{
    Limits, Name, OWN_SYSTEM, expectation, is_system_event,
    network::IpRanges,
    subscription::{Address, Patch},
};

const DEFAULT_TOPIC: &str = "messages";
const SYSTEM_TOPIC: &str = "system";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    pub file: PathBuf,
    /// `false` for an emulator's file, which has no schemas or `rbac.json` beside it.
    #[serde(skip)]
    pub has_files: bool,
    /// The keys of an emulator's file that have no effect here.
    #[serde(skip)]
    pub unhonoured: Vec<String>,
    /// Under `dev --ephemeral`, whose data an admin may empty.
    #[serde(skip)]
    pub is_ephemeral: bool,
    /// All of them, once they have been read.
    #[serde(skip)]
    pub secrets: Vec<Secret>,
    pub schemas: PathBuf,
    pub rbac: PathBuf,
    pub base_path: String,
    pub public_url: Option<Url>,
    pub public_contracts: bool,
    pub public_metrics: bool,
    /// A bearer token that is good for `/metrics` only.
    pub metrics_token: Option<Secret>,
    pub allow_breaking_reloads: bool,
    /// How long a gateway goes on serving after `SIGTERM`, while it reports not ready.
    pub drain_seconds: u32,
    pub sweep_seconds: NonZeroU32,
    pub deduplication_seconds: NonZeroU32,
    pub subscription_defaults: SubscriptionDefaults,
    pub subscriptions: Vec<DeclaredSubscription>,
    pub outboxes: Vec<OutboxSettings>,
    pub issuers: Vec<IssuerSettings>,
    pub topics: BTreeMap<Name, TopicSettings>,
    pub limits: Limits,
    pub database: DatabaseSettings,
    pub email: Option<EmailSettings>,
    pub https: bool,
    pub certificate: CertificateSettings,
    pub trusted_proxies: IpRanges,
    pub push: PushSettings,
    pub dashboard: DashboardSettings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: PathBuf::new(),
            schemas: "../schemas".into(),
            rbac: "rbac.json".into(),
            base_path: String::new(),
            public_url: None,
            public_contracts: false,
            public_metrics: false,
            metrics_token: None,
            allow_breaking_reloads: false,
            drain_seconds: 5,
            secrets: Vec::new(),
            sweep_seconds: seconds(60),
            deduplication_seconds: seconds(86_400),
            subscription_defaults: SubscriptionDefaults::default(),
            subscriptions: Vec::new(),
            outboxes: Vec::new(),
            issuers: Vec::new(),
            topics: BTreeMap::new(),
            limits: Limits::default(),
            database: DatabaseSettings::default(),
            email: None,
            has_files: true,
            is_ephemeral: false,
            unhonoured: Vec::new(),
            https: false,
            certificate: CertificateSettings::default(),
            trusted_proxies: IpRanges::default(),
            push: PushSettings::default(),
            dashboard: DashboardSettings::default(),
        }
    }
}

impl Config {
    pub fn parse(file: &Path, text: &str) -> Result<Self, FileError> {
        // toml's own rendering quotes the line, which may hold a secret.
        let describe = |key: &str, error: &toml::de::Error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            FileError::new(file, format!("line {line}: {key}{}", expectation::plain(error.message())))
        };
        let document = toml::Deserializer::parse(text).map_err(|error| describe("", &error))?;
        let config: Self = serde_path_to_error::deserialize(document)
            .map_err(|error| describe(&format!("{}: ", error.path()), error.inner()))?;
        config.finish(file).map_err(|problem| FileError::new(file, problem))
    }

    /// Reads the secrets that the file refers to. Only serving needs them.
    pub fn with_secrets(mut self) -> Result<Self, FileError> {
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let mut secrets = vec![
            ("metrics_token".to_owned(), self.metrics_token.as_mut()),
            ("certificate.password".into(), self.certificate.password.as_mut()),
            ("dashboard.client_secret".into(), self.dashboard.client_secret.as_mut()),
            ("database.password".into(), self.database.password.as_mut().and_then(Password::secret)),
            ("email.password".into(), self.email.as_mut().and_then(|email| email.password.as_mut())),
        ];
        for (name, topic) in &mut self.topics {
            secrets.push((format!("topics.{name}.key"), topic.key.as_mut()));
            secrets.push((format!("topics.{name}.second_key"), topic.second_key.as_mut()));
        }
        for (index, outbox) in self.outboxes.iter_mut().enumerate() {
            secrets.push((format!("outboxes[{index}].database_url"), outbox.database_url.as_mut()));
            secrets.push((
                format!("outboxes[{index}].password"),
                outbox.password.as_mut().and_then(Password::secret),
            ));
        }
        for (index, issuer) in self.issuers.iter_mut().enumerate() {
            secrets.push((format!("issuers[{index}].token"), issuer.token.as_mut()));
        }
        for (key, secret) in secrets.into_iter().filter_map(|(key, secret)| Some((key, secret?))) {
            secret
                .resolve(folder)
                .map_err(|problem| FileError::new(&self.file, format!("{key}: {problem}")))?;
            self.secrets.push(secret.clone());
        }
        outboxes::check(&self.outboxes).map_err(|problem| FileError::new(&self.file, problem))?;
        Ok(self)
    }

    /// What absolute links start with; just the base path if no public URL is set.
    pub fn base_url(&self) -> String {
        let public = self.public_url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/'));
        format!("{}{}", public.strip_suffix(&self.base_path).unwrap_or(public), self.base_path)
    }

    /// Azure's names match in any letter case.
    pub fn topic(&self, name: &str) -> Option<(&Name, &TopicSettings)> {
        self.topics
            .get_key_value(name)
            .or_else(|| self.topics.iter().find(|(topic, _)| topic.eq_ignore_ascii_case(name)))
    }

    /// The topic that a message type is stored in.
    pub fn home_of(&self, message_type: &str) -> Name {
        if is_system_event(message_type) {
            return Name::trusted(SYSTEM_TOPIC);
        }
        let patterns = self
            .topics
            .iter()
            .flat_map(|(name, topic)| topic.types.iter().map(move |pattern| (name, pattern)));
        let best = patterns
            .filter(|(_, pattern)| pattern.matches(message_type))
            .max_by_key(|(_, pattern)| pattern.rank());
        best.map_or_else(|| Name::trusted(DEFAULT_TOPIC), |(name, _)| name.clone())
    }

    pub fn check_recipients(&self, recipients: &[String]) -> Result<(), String> {
        recipients.iter().try_for_each(|recipient| {
            self.email.as_ref().ok_or("the operator has not set up [email]")?.recipient(recipient).map(drop)
        })
    }

    /// What this file declares at that address.
    pub fn declaration(&self, address: &Address) -> Option<&Patch> {
        let Some(message_type) = &address.message_type else {
            let declared = self.topics.get(&address.topic)?.subscriptions.get(&address.name)?;
            return (*address.system == *OWN_SYSTEM).then_some(&declared.0);
        };
        let is_it = |each: &&DeclaredSubscription| {
            (&each.system, &each.message_type, &each.name) == (&address.system, message_type, &address.name)
                && each.topic.as_ref().is_none_or(|topic| topic.eq_ignore_ascii_case(&address.topic))
        };
        self.subscriptions.iter().find(is_it).map(|declared| &declared.patch)
    }

    fn finish(mut self, file: &Path) -> Result<Self, String> {
        let folder = file.parent().unwrap_or(Path::new(""));
        self.file = file.to_owned();
        self.schemas = folder.join(&self.schemas);
        self.rbac = folder.join(&self.rbac);
        for built_in in [DEFAULT_TOPIC, SYSTEM_TOPIC] {
            self.topics.entry(Name::trusted(built_in)).or_default();
        }
        for (name, topic) in &self.topics {
            topic
                .check([DEFAULT_TOPIC, SYSTEM_TOPIC].contains(&&**name))
                .map_err(|problem| format!("topics.{name}.{problem}"))?;
        }
        for file in [&mut self.certificate.file, &mut self.certificate.key_file, &mut self.push.ca_file]
            .into_iter()
            .flatten()
        {
            *file = folder.join(&*file);
        }

        let steps: Vec<_> = self.base_path.split('/').filter(|step| !step.is_empty()).collect();
        if steps.iter().any(|step| step.parse::<Name>().is_err()) {
            return Err("base_path: write it as a plain path, such as \"/messaging-api/v1\"".into());
        }
        self.base_path = steps.iter().map(|step| format!("/{step}")).collect();
        if self.public_url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
            return Err("public_url: write it as \"https://postern.example.com\"".into());
        }
        self.limits.check()?;
        for (index, issuer) in self.issuers.iter_mut().enumerate() {
            issuer.finish(folder).map_err(|problem| format!("issuers[{index}].{problem}"))?;
        }
        if let Some(email) = &mut self.email {
            email.finish(folder).map_err(|problem| format!("email.{problem}"))?;
        }
        let is_an_issuers =
            |url: &Url| self.issuers.iter().any(|issuer| issuer.discovery_url.as_ref() == Some(url));
        if !self.dashboard.discovery_url.iter().all(is_an_issuers) {
            return Err("dashboard.discovery_url: it must be that of one of the [[issuers]]".into());
        }
        self.check_recipients(&self.subscription_defaults.settings.dead_letter_emails)
            .map_err(|problem| format!("subscription_defaults.dead_letter_emails: {problem}"))?;
        let patterns: Vec<_> = self.topics.values().flat_map(|topic| &topic.types).collect();
        if let Some((_, twice)) =
            patterns.iter().enumerate().find(|(index, pattern)| patterns[..*index].contains(pattern))
        {
            return Err(format!(
                "topics: \"{twice}\" is listed twice under types; a message type has one home"
            ));
        }
        Ok(self)
    }
}
