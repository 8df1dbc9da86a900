//! An OIDC issuer on loopback, whose keys have Entra ID's shape: no `alg`, and a few extra members.

use std::sync::{
    Arc, LazyLock, Mutex,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use axum::{Json, Router, http::StatusCode, routing::get};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

pub const AUDIENCE: &str = "api://postern";
static KEYS: LazyLock<[KeyPair; 2]> =
    LazyLock::new(|| [(); 2].map(|()| KeyPair::generate(KeySize::Rsa2048).unwrap()));

#[derive(Default)]
pub struct State {
    pub keys: Mutex<Vec<Value>>,
    pub key_fetches: AtomicUsize,
    pub down: AtomicBool,
}

pub struct Issuer {
    pub url: String,
    pub state: Arc<State>,
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

pub fn public_key(key: usize) -> Value {
    let PublicKeyComponents::<Vec<u8>> { n, e } = KEYS[key].public_key().into();
    json!({
        "kty": "RSA",
        "use": "sig",
        "kid": format!("key-{key}"),
        "x5t": "eDV0",
        "n": encode(n),
        "e": encode(e),
        "x5c": ["eDVj"],
        "issuer": "any",
    })
}

pub fn sign(key: usize, key_id: &str, claims: &Value) -> String {
    let signed = format!(
        "{}.{}",
        encode(json!({ "typ": "JWT", "alg": "RS256", "kid": key_id }).to_string()),
        encode(claims.to_string())
    );
    let mut signature = vec![0; KEYS[key].public_modulus_len()];
    KEYS[key].sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    format!("{signed}.{}", encode(signature))
}

impl Issuer {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(State { keys: vec![public_key(0)].into(), ..State::default() });
        let discovery = json!({
            "issuer": url,
            "jwks_uri": format!("{url}/keys"),
            "authorization_endpoint": format!("{url}/authorize"),
            "response_types_supported": ["code"], "subject_types_supported": ["pairwise"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "tenant_region_scope": null,
            "request_lifetime": 1.5,
        });
        let served = state.clone();
        let keys = async move || {
            served.key_fetches.fetch_add(1, SeqCst);
            let keys = json!({ "keys": *served.keys.lock().unwrap() });
            if served.down.load(SeqCst) { Err(StatusCode::BAD_GATEWAY) } else { Ok(Json(keys)) }
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(Json(discovery)))
            .route("/keys", get(keys));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, state }
    }

    pub fn settings(&self) -> String {
        format!(
            "[[issuers]]\ndiscovery_url = \"{}/.well-known/openid-configuration\"\naudience = \"{AUDIENCE}\"\n",
            self.url
        )
    }

    pub fn claims(&self, subject: &str) -> Value {
        json!({
            "iss": self.url,
            "aud": AUDIENCE,
            "sub": subject,
            "iat": now(),
            "nbf": now(),
            "exp": now() + 7200,
        })
    }

    pub fn token(&self, subject: &str) -> String {
        sign(0, "key-0", &self.claims(subject))
    }
}
