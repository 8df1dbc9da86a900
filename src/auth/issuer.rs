//! One OIDC issuer's signing keys. When a fetch fails, the last good set keeps serving.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use jsonwebtoken::{
    Algorithm, DecodingKey, Validation,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use url::Url;

use super::{
    claims::{Claims, validation},
    identity::{Error, TokenCache},
};
use crate::{
    config::{IssuerSettings, Secret},
    model::network::is_secure,
};

/// Bounds the fetches that tokens with unknown key ids can cause.
const REFETCH_GAP: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;

pub struct Issuer {
    pub settings: IssuerSettings,
    pub(super) client: reqwest::Client,
    keys: ArcSwapOption<KeySet>,
    last_refetch: Mutex<Option<Instant>>,
    verified: Arc<TokenCache>,
}

/// What the issuer publishes, as far as tokens need it.
#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    #[serde(default)]
    issuer: String,
    keys: Vec<Value>,
}

/// All that Kubernetes and CI systems can be counted on to have in their discovery documents.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: Url,
}

struct KeySet {
    published: Published,
    issuer: String,
    keys: Vec<Key>,
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
    validation: Validation,
}

impl Issuer {
    pub(super) fn new(settings: IssuerSettings, verified: Arc<TokenCache>) -> anyhow::Result<Self> {
        let mut client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(FETCH_TIMEOUT);
        if let Some(file) = &settings.ca_file {
            let read = || anyhow::Ok(reqwest::Certificate::from_pem_bundle(&std::fs::read(file)?)?);
            let authorities = read().with_context(|| format!("issuers: ca_file: {}", file.display()))?;
            anyhow::ensure!(
                !authorities.is_empty(),
                "issuers: ca_file: {} has no PEM certificate",
                file.display()
            );
            client = client.tls_certs_only(authorities);
        }
        Ok(Self {
            settings,
            client: client.build()?,
            keys: ArcSwapOption::empty(),
            last_refetch: Mutex::new(None),
            verified,
        })
    }

    /// Fetches the discovery document, if it has one, and the keys.
    pub async fn refresh(&self) -> Result<(), String> {
        // Deserialized rather than discovered: discovery insists that the issuer match the URL, and Entra's need not.
        let Discovery { issuer, jwks_uri } = match self.settings.jwks_url.clone() {
            Some(jwks_uri) => Discovery { issuer: String::new(), jwks_uri },
            None => self.fetch(self.settings.url()).await?,
        };
        if self.settings.issuer.is_none() && issuer.contains("{tenantid}") {
            return Err("it serves many tenants; put your tenant's id in discovery_url".into());
        }
        if !is_secure(&jwks_uri) {
            return Err("its jwks_uri is not https".into());
        }
        self.install(Published { issuer, ..self.fetch(&jwks_uri).await? })
    }

    pub(super) fn has_keys(&self) -> bool {
        self.keys.load().is_some()
    }

    /// The keys in a form that [`Self::restore`] takes, once there are some.
    pub fn export(&self) -> Option<Vec<u8>> {
        serde_json::to_vec(&self.keys.load().as_ref()?.published).ok()
    }

    pub fn restore(&self, exported: &[u8]) -> Result<(), String> {
        self.install(serde_json::from_slice(exported).map_err(|error| error.to_string())?)
    }

    /// `None` if the token is from some other issuer.
    pub(super) async fn verify(
        self: &Arc<Self>,
        token: &str,
        claimed_issuer: &str,
    ) -> Result<Option<Claims>, Error> {
        let known = self.keys.load_full();
        let expected = self.settings.issuer.as_ref().or(known.as_ref().map(|set| &set.issuer));
        if expected.is_some_and(|expected| expected != claimed_issuer) {
            return Ok(None);
        }
        let key_id = jsonwebtoken::decode_header(token)?.kid;
        let fits = |key: &&Key| key_id.is_none() || key.id == key_id;
        if !known.is_some_and(|set| set.keys.iter().any(|key| fits(&key))) {
            // In a task, so that a caller who leaves does not use up the one refetch allowed.
            _ = tokio::spawn(self.clone().refetch()).await;
        }
        let set = self.keys.load_full().ok_or(Error::IssuerAway)?;
        if set.issuer != claimed_issuer {
            return Ok(None);
        }
        let mut refusal = Error::Refused("is signed with a key that its issuer does not publish");
        for key in set.keys.iter().filter(fits) {
            match jsonwebtoken::decode(token, &key.key, &key.validation) {
                Ok(data) => return Ok(Some(data.claims)),
                Err(error) => refusal = error.into(),
            }
        }
        Err(refusal)
    }

    /// Callers that arrive during a fetch wait for it and share its result.
    async fn refetch(self: Arc<Self>) {
        let mut last = self.last_refetch.lock().await;
        if last.is_some_and(|last| last.elapsed() < REFETCH_GAP) {
            return;
        }
        *last = Some(Instant::now());
        if let Err(error) = self.refresh().await {
            tracing::warn!(issuer = %self.settings.url(), error, "fetching the issuer's keys failed");
        }
    }

    fn install(&self, published: Published) -> Result<(), String> {
        if self.keys.load().as_ref().is_some_and(|set| set.published == published) {
            return Ok(());
        }
        let issuer = self.settings.issuer.clone().unwrap_or_else(|| published.issuer.clone());
        let keys: Vec<_> = published.keys.iter().filter_map(|jwk| self.signing_key(jwk, &issuer)).collect();
        if keys.is_empty() {
            return Err("it publishes no signing key that Postern can use".into());
        }
        self.keys.store(Some(Arc::new(KeySet { published, issuer, keys })));
        // A withdrawn key takes its tokens with it.
        self.verified.clear();
        Ok(())
    }

    /// `None` for encryption keys, shared secrets and kinds that we do not know.
    fn signing_key(&self, jwk: &Value, issuer: &str) -> Option<Key> {
        let named = jwk["alg"].as_str();
        let jwk = Jwk::deserialize(jwk).ok()?;
        if jwk.common.public_key_use.as_ref().is_some_and(|usage| *usage != PublicKeyUse::Signature) {
            return None;
        }
        let usual = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => Algorithm::ES256,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => Algorithm::ES384,
            AlgorithmParameters::OctetKeyPair(_) => Algorithm::EdDSA,
            _ => return None,
        };
        let algorithm = named.map_or(Some(usual), |name| name.parse().ok())?;
        let validation = validation(algorithm, issuer, &self.settings.audience);
        Some(Key { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, validation })
    }

    /// The settings' token goes only to the host that they name.
    pub(super) async fn fetch<T: DeserializeOwned>(&self, url: &Url) -> Result<T, String> {
        let token = self.settings.token.as_ref().filter(|_| url.origin() == self.settings.url().origin());
        self.fetch_as(url, token.map(Secret::expose).as_deref()).await
    }

    pub(super) async fn fetch_as<T: DeserializeOwned>(
        &self,
        url: &Url,
        token: Option<&str>,
    ) -> Result<T, String> {
        let request =
            token.into_iter().fold(self.client.get(url.clone()), reqwest::RequestBuilder::bearer_auth);
        let failed = |error: reqwest::Error| format!("{:#}", anyhow::Error::from(error));
        let mut response = request.send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("{url} answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_DOCUMENT_BYTES {
                return Err(format!("{url} answered more than {MAX_DOCUMENT_BYTES} bytes"));
            }
        }
        serde_json::from_slice(&body)
            .map_err(|error| format!("{url} is not an OpenID Connect document: {error}"))
    }
}
