use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

const OLD_SECRET_SECONDS: u32 = 86_400;

/// A subscription's Standard Webhooks secrets. After a rotation the old one signs too, for a day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signing {
    pub secret: String,
    pub old: Option<(String, Timestamp)>,
}

impl Signing {
    pub fn after(previous: Option<Self>, now: Timestamp) -> Self {
        let old = previous.map(|previous| (previous.secret, now.plus_seconds(OLD_SECRET_SECONDS)));
        Self { secret: format!("whsec_{}", STANDARD.encode(rand::random::<[u8; 32]>())), old }
    }

    pub fn keys(&self, now: Timestamp) -> impl Iterator<Item = Vec<u8>> {
        let old = self.old.iter().filter(move |(_, until)| now < *until).map(|(secret, _)| secret);
        std::iter::once(&self.secret)
            .chain(old)
            .filter_map(|secret| STANDARD.decode(secret.strip_prefix("whsec_")?).ok())
    }
}
