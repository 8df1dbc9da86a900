//! The commands that talk to a running gateway, all through its HTTP API.

pub mod access;
pub mod dead_letters;
pub mod erase;
pub mod keys;
pub mod outbox;
pub mod publish;
pub mod receive;
pub mod scheduled;
pub mod subscriptions;
mod table;
pub mod trace;
mod worker;

use anyhow::Result;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use url::Url;

pub use self::table::{cell, print_table, printable};
use super::{Exit, Options};
use crate::{
    gateway::Sources,
    model::{Name, OWN_SYSTEM, TypePattern, network::is_secure},
    policy::{Action, Target, systems_that_may},
};

#[derive(clap::Args)]
pub struct Connection {
    /// The gateway, with its base path [default: the local `dev`]
    #[arg(long, env = "POSTERN_URL")]
    pub url: Option<Url>,
    /// A bearer token [default: one for the local `dev`]
    #[arg(long, env = "POSTERN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Beside `dev`, the system to be [default: the first whose roles will do]
    #[arg(long = "as", value_name = "SYSTEM", conflicts_with = "token")]
    as_system: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

/// Names one subscription.
#[derive(clap::Args)]
pub struct Subscription {
    /// A message type, or a pattern such as 'order.*'
    #[arg(value_name = "TYPE")]
    message_type: TypePattern,
    /// For a pattern whose types are in several topics
    #[arg(long)]
    topic: Option<Name>,
    /// One of the system's several subscriptions to the type
    #[arg(long, value_name = "NAME")]
    subscription: Option<Name>,
    /// Another system's, for an admin or an operator to manage but not to receive from
    #[arg(long)]
    system: Option<Name>,
    #[command(flatten)]
    connection: Connection,
}

pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
    query: Vec<(&'static str, String)>,
}

impl Connection {
    /// Beside `dev`, it is the first system that may do what it `wants` with a type, or else an admin.
    pub fn open(&self, options: &Options, wants: Option<(Action, &str)>) -> Result<Client> {
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(std::time::Duration::from_secs(600));
        if let Some((url, token)) = self.url.as_ref().zip(self.token.clone()) {
            anyhow::ensure!(is_secure(url), "--url must be https, or the token would travel in the clear");
            return Ok(Client {
                http: http.build()?,
                base: url.as_str().trim_end_matches('/').into(),
                token,
                query: Vec::new(),
            });
        }
        let config = options.config_or_samples()?;
        let local = format!(
            "{}://{}{}",
            if config.https { "https" } else { "http" },
            options.listen,
            config.base_path
        );
        if let Ok(generated) = std::fs::read(options.open_data_dir()?.path().join("localhost.pem")) {
            http = http.tls_certs_merge([reqwest::Certificate::from_pem(&generated)?]);
        }
        let rbac = Sources::read(&config).rbac(&config)?;
        let suitable = wants
            .and_then(|(action, name)| systems_that_may(&rbac, action, Target::Type(name)).next())
            .map(|system| &*system.id);
        let token = match self.token.clone() {
            Some(token) => token,
            None => options.dev_key()?.mint(self.as_system.as_deref().or(suitable).unwrap_or(OWN_SYSTEM))?,
        };
        let base = self.url.as_ref().map_or(local, |url| url.as_str().trim_end_matches('/').into());
        Ok(Client { http: http.no_proxy().build()?, base, token, query: Vec::new() })
    }
}

impl Subscription {
    /// A client whose paths start below this subscription's type.
    pub fn open(&self, options: &Options) -> Result<Client> {
        let mut client = self
            .connection
            .open(options, self.system.is_none().then_some((Action::Consume, &*self.message_type)))?;
        client.base += &format!("/message/{}", self.message_type);
        client.query.extend(self.subscription.iter().map(|name| ("subscription", name.to_string())));
        client.query.extend(self.topic.iter().map(|name| ("topic", name.to_string())));
        client.query.extend(self.system.iter().map(|name| ("system", name.to_string())));
        Ok(client)
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &str, query: &[(&str, String)]) -> RequestBuilder {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .extend_pairs(query)
            .finish();
        self.http.request(method, format!("{}/{path}?{query}", self.base)).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str, query: &[(&str, String)]) -> Result<Response> {
        send(self.request(Method::GET, path, query)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Response> {
        send(self.request(Method::POST, path, &[]).json(body)).await
    }
}

/// Turns a refusal into its message, and into the exit code for its kind.
pub async fn send(request: RequestBuilder) -> Result<Response> {
    send_placing_violations(request, |path| path.into()).await
}

/// `place` says where in the user's input a violation's path is.
pub async fn send_placing_violations(
    request: RequestBuilder,
    place: impl Fn(&str) -> String,
) -> Result<Response> {
    let response = request.send().await.map_err(|error| {
        let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let advice = "start `postern dev` and pass its --listen, or pass --url and --token";
        let error = anyhow::Error::from(error.without_url());
        error.context(format!("cannot reach a gateway at {origin}; {advice}")).context(Exit::Unavailable)
    })?;
    let exit = match response.status().as_u16() {
        ..300 => return Ok(response),
        401 | 403 => Exit::NotAllowed,
        404 | 410 => Exit::NotFound,
        429 | 500.. => Exit::Unavailable,
        _ => Exit::Refused,
    };
    let status = response.status();
    let problem = response.json::<Value>().await.unwrap_or_default();
    let violations = problem["violations"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|each| format!("\n  {}: {}", place(&cell(&each["path"])), cell(&each["message"])));
    let message = problem["error"].as_str().map_or(format!("the gateway answered {status}"), printable)
        + &violations.collect::<String>();
    Err(anyhow::Error::msg(message).context(exit))
}
