//! Signing in and out, and the request of someone who is signed in.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use url::form_urlencoded;

use super::layout;
use crate::{
    gateway::{Code, Error, Gateway, Result, SESSION_SECONDS, SIGN_IN_SECONDS},
    http::{
        body::Limit,
        error::status_of,
        request::{Call, Incoming},
    },
};

const SESSION: &str = "postern-session";
const PENDING: &str = "postern-sign-in";
pub const FORM_TOKEN: &str = "form-token";

/// A signed-in request. One that changes something has also shown its form token.
pub struct Visit {
    pub call: Call,
    pub form_token: String,
    /// The query's fields, then the form's.
    fields: Vec<(String, String)>,
}

impl FromRequest<Arc<Gateway>> for Visit {
    type Rejection = Response;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> std::result::Result<Self, Response> {
        Self::new(gateway, Incoming::new(gateway, request)).await.map_err(|error| signed_out(gateway, &error))
    }
}

impl Visit {
    async fn new(gateway: &Arc<Gateway>, incoming: Incoming) -> Result<Self> {
        let session = cookie(&incoming, SESSION);
        let (caller, form_token) =
            (gateway.resume_session(session, incoming.address)?, gateway.form_token(session));
        let fields = form_urlencoded::parse(incoming.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        let mut visit = Self { call: incoming.into_call(gateway, caller), form_token, fields };
        if !visit.call.method.is_safe() {
            visit.fields.extend(form_urlencoded::parse(&visit.call.body(Limit::Batch).await?.0).into_owned());
            if aws_lc_rs::constant_time::verify_slices_are_equal(
                visit.field(FORM_TOKEN).as_bytes(),
                visit.form_token.as_bytes(),
            )
            .is_err()
            {
                return Err(Error::new(
                    Code::MissingRole,
                    "This form did not come from the dashboard; reload the page and try again.",
                ));
            }
        }
        Ok(visit)
    }

    /// Empty if it is absent.
    pub fn field(&self, name: &str) -> &str {
        self.fields(name).last().unwrap_or_default()
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.field(name).trim()).filter(|value| !value.is_empty())
    }

    pub fn fields(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn link(&self, page: &str, fields: &[(&str, &str)]) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        format!(
            "{}{page}{}{query}",
            layout::home(&self.call.gateway),
            if query.is_empty() { "" } else { "?" }
        )
    }
}

pub async fn sign_in(State(gateway): State<Arc<Gateway>>, incoming: Incoming) -> Response {
    let outcome = async {
        if let Some(token) = incoming.query().text("token")? {
            return Ok(enter(&gateway, &incoming, &gateway.sign_in_locally(token, incoming.address).await?));
        }
        let (url, pending) = gateway
            .begin_sign_in(format!("{}/dashboard/callback", incoming.base_url(&gateway.config)))
            .await?;
        Ok((set_cookie(&gateway, &incoming, PENDING, &pending, SIGN_IN_SECONDS), Redirect::to(&url))
            .into_response())
    };
    outcome.await.unwrap_or_else(|error| signed_out(&gateway, &error))
}

pub async fn callback(State(gateway): State<Arc<Gateway>>, incoming: Incoming) -> Response {
    let outcome = async {
        let query = incoming.query();
        let code = query
            .text("code")?
            .ok_or_else(|| Error::new(Code::Unauthenticated, "The issuer did not sign you in."))?;
        let session = gateway
            .finish_sign_in(cookie(&incoming, PENDING), code, query.required("state")?, incoming.address)
            .await?;
        Ok(enter(&gateway, &incoming, &session))
    };
    outcome.await.unwrap_or_else(|error| signed_out(&gateway, &error))
}

pub async fn sign_out(Visit { call, .. }: Visit) -> Response {
    (set_cookie(&call.gateway, &call, SESSION, "", 0), Redirect::to(&layout::home(&call.gateway)))
        .into_response()
}

fn enter(gateway: &Gateway, incoming: &Incoming, session: &str) -> Response {
    (set_cookie(gateway, incoming, SESSION, session, SESSION_SECONDS), Redirect::to(&layout::home(gateway)))
        .into_response()
}

fn signed_out(gateway: &Gateway, error: &Error) -> Response {
    let content = html! {
        section.card.welcome {
            h1 { "Postern" }
            p role="alert" { (error.message) }
            @if gateway.config.dashboard.client_id.is_some() {
                a.button.primary href={ (layout::home(gateway)) "/sign-in" } { "Sign in" }
            } @else {
                p.muted { "Open the link that " code { "postern dev" } " printed, or set " code { "dashboard.client_id" } " to sign in with your issuer." }
            }
        }
    };
    // A 401 would oblige a challenge that a browser cannot answer.
    let status =
        if error.code == Code::Unauthenticated { StatusCode::FORBIDDEN } else { status_of(error.code) };
    (status, layout::document(gateway, "Sign in", &html! { main { (content) } })).into_response()
}

fn cookie<'a>(incoming: &'a Incoming, name: &str) -> &'a str {
    let pairs = incoming
        .headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(';'));
    pairs
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(key, _)| *key == name)
        .map_or("", |(_, value)| value)
}

fn set_cookie(
    gateway: &Gateway,
    incoming: &Incoming,
    name: &str,
    value: &str,
    seconds: u32,
) -> [(header::HeaderName, String); 1] {
    let secure = if incoming.base_url(&gateway.config).starts_with("https") { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!(
            "{name}={value}; Path={}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
            layout::home(gateway)
        ),
    )]
}
