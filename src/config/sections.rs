//! The settings' tables for issuers, HTTPS, push, the dashboard, the database and email.

use std::{
    net::IpAddr,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use super::{Secret, seconds};
use crate::model::network::{IpRanges, is_public};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    pub discovery_url: Url,
    /// The `iss` of its tokens, where that differs from what discovery says.
    pub issuer: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub audience: Vec<String>,
}

impl IssuerSettings {
    pub(super) fn check(&self) -> Result<(), String> {
        if !is_secure(&self.discovery_url) {
            return Err("discovery_url: use https; plain http is allowed only on loopback".into());
        }
        if self.audience.is_empty() || self.audience.contains(&String::new()) {
            return Err(
                "audience: name the audience that tokens for Postern carry, such as \"api://postern\"".into(),
            );
        }
        Ok(())
    }
}

/// HTTPS, or plain HTTP that never leaves the machine.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && url.host().is_some_and(|host| is_loopback(&host))
}

fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(deserializer)? {
        Strings::One(one) => vec![one],
        Strings::Many(many) => many,
    })
}

/// For HTTPS. Without a file, one is generated for localhost.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CertificateSettings {
    /// PEM, or a PFX.
    pub file: Option<PathBuf>,
    /// Unless the key is in the same file.
    pub key_file: Option<PathBuf>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PushSettings {
    /// Where self-service subscriptions may push to besides public HTTPS, plain HTTP included.
    pub allowed_ips: IpRanges,
    /// Further certificate authorities to trust.
    pub ca_file: Option<PathBuf>,
    /// For declared subscriptions only.
    pub accept_any_certificate: bool,
    /// What the CloudEvents handshake calls this gateway.
    pub origin: Option<String>,
}

impl PushSettings {
    pub const REFUSAL: &str =
        "a destination must be https at a public address, unless the operator lists it in push.allowed_ips";

    pub fn allows(&self, address: IpAddr, is_https: bool) -> bool {
        is_https && is_public(address) || self.allowed_ips.contains(address)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DashboardSettings {
    pub enabled: bool,
    /// Serves everything on this port too.
    pub port: Option<u16>,
    /// The dashboard's own registration with an issuer, for signing people in.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    /// The first issuer's, if left out.
    pub discovery_url: Option<Url>,
}

impl Default for DashboardSettings {
    fn default() -> Self {
        Self { enabled: true, port: None, client_id: None, client_secret: None, discovery_url: None }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSettings {
    pub connections: NonZeroUsize,
    pub timeout_seconds: NonZeroU64,
    /// The URL leads to PgBouncer, or the like, in transaction mode.
    pub transaction_pooler: bool,
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self {
            connections: const { NonZeroUsize::new(10).unwrap() },
            timeout_seconds: seconds(4).into(),
            transaction_pooler: false,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmailSettings {
    pub host: String,
    pub port: Option<u16>,
    #[serde(default)]
    pub tls: SmtpTls,
    pub ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub from: String,
    pub allowed_domains: Vec<String>,
    #[serde(default = "default_digest_seconds")]
    pub digest_seconds: NonZeroU32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SmtpTls {
    #[default]
    Starttls,
    Implicit,
    None,
}

fn default_digest_seconds() -> NonZeroU32 {
    seconds(900)
}

impl EmailSettings {
    /// Parses an address that the operator allows mail to go to.
    pub fn recipient(&self, text: &str) -> Result<lettre::Address, String> {
        let address: lettre::Address =
            text.parse().map_err(|_| format!("{text:?} is not an email address"))?;
        // A relay may route on these characters to some other domain.
        let is_plain = !address.user().contains(['%', '!', '@', '"']);
        if is_plain && self.allowed_domains.iter().any(|domain| domain.eq_ignore_ascii_case(address.domain()))
        {
            return Ok(address);
        }
        Err(format!(
            "{text:?} is not in a domain that the operator allows ({})",
            self.allowed_domains.join(", ")
        ))
    }

    pub(super) fn finish(&mut self, folder: &Path) -> Result<(), String> {
        if self.tls == SmtpTls::None && !Host::parse(&self.host).is_ok_and(|host| is_loopback(&host)) {
            return Err("tls: \"none\" is allowed only on loopback; use \"starttls\" or \"implicit\"".into());
        }
        if self.username.is_some() != self.password.is_some() {
            return Err("username and password go together; set both or neither".into());
        }
        self.ca_file = self.ca_file.take().map(|file| folder.join(file));
        Ok(())
    }
}
