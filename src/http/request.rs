//! Reading a request's credentials, query and headers.

use std::{borrow::Cow, fmt::Display, str::FromStr, sync::Arc};

use axum::{
    body::Body,
    extract::{FromRequest, Request},
    http::{HeaderMap, Method, Uri, header},
};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::body::{self, Limit};
use crate::{
    gateway::{Caller, Code, Error, Gateway, Reservation, Result},
    model::text,
};

/// An authenticated request. A handler that takes one cannot be reached without a valid token.
pub struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// The lock only makes a call shareable across awaits.
    body: parking_lot::Mutex<Body>,
}

impl FromRequest<Arc<Gateway>> for Call {
    type Rejection = Error;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let caller = gateway.authenticate(bearer_token(&parts.headers)?).await?;
        Ok(Self {
            gateway: gateway.clone(),
            caller,
            method: parts.method,
            uri: parts.uri,
            headers: parts.headers,
            body: body.into(),
        })
    }
}

impl Call {
    pub fn query(&self) -> Query<'_> {
        Query(url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).collect())
    }

    /// `None` if it is absent or blank.
    pub fn header(&self, name: &'static str) -> Result<Option<&str>> {
        let text = self.headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        Ok(text
            .map_err(|_| Error::invalid(format!("The header {name} is not UTF-8 text.")))?
            .filter(|text| !text.is_empty()))
    }

    /// The body, inflated, and the memory that it has been allowed.
    pub async fn body(&self, limit: Limit) -> Result<(Bytes, Reservation)> {
        let mut memory = self.gateway.reserve_memory(&self.caller);
        let body = std::mem::take(&mut *self.body.lock());
        let bytes = body::read(body, &self.headers, limit, &self.gateway.config.limits, &mut memory).await?;
        Ok((bytes, memory))
    }

    /// A body of settings or tokens. An empty one counts as `{}`.
    pub async fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let (bytes, _memory) = self.body(Limit::Control).await?;
        let text = text::decode(&bytes)
            .map_err(|error| Error::new(Code::InvalidJson, format!("The body {error}.")))?;
        let text = if text.trim().is_empty() { "{}" } else { &text };
        serde_json::from_str(text).map_err(|error| {
            let code = if error.is_data() { Code::InvalidRequest } else { Code::InvalidJson };
            Error::new(
                code,
                format!("The body is not as expected: {}.", text::excerpt(&error.to_string(), 300)),
            )
        })
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str> {
    let credentials = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Error::new(
            Code::Unauthenticated,
            "Send a token in the header \"Authorization: Bearer <JWT>\".",
        )),
    }
}

/// Names match in any letter case, and an empty value counts as none.
pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Query<'_> {
    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Error::invalid(format!("The query gives {name} twice, with different values.")));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name)?.ok_or_else(|| Error::invalid(format!("Add ?{name}= to the URL.")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name)?
            .map(str::parse)
            .transpose()
            .map_err(|error| Error::invalid(format!("{name}: {error}.")))
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.parsed(name)
            .map_err(|_| Error::invalid(format!("{name} must be one whole number, and not negative.")))
    }
}
