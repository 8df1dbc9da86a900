use serde::{Deserialize, Deserializer};
use url::Url;

use crate::model::network::is_secure;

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
