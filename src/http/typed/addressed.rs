//! What the typed calls have in common: how a request names its type and its subscription.

use std::borrow::Cow;

use axum::http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use crate::{
    gateway::{Code, Error, Named, Result, Stream},
    http::{
        query::{PROXY_KEY, Query},
        request::Call,
    },
    model::{
        is_pattern,
        text::{excerpt, header_safe},
    },
};

pub const MESSAGE_ID: HeaderName = HeaderName::from_static("x-messagingapi-messageid");

/// In the description, it stands for the message of whichever type.
#[derive(utoipa::ToSchema)]
pub struct Message;

/// A step of the route, counted from 0 after the base path.
pub fn step(call: &Call, index: usize) -> Cow<'_, str> {
    let route = &call.uri.path()[call.gateway.config.base_path.len() + 1..];
    percent_decode_str(route.split('/').nth(index).unwrap_or_default()).decode_utf8_lossy()
}

/// A call on one subscription.
pub struct Addressed<'a> {
    /// The message type, or the topic.
    stream: Cow<'a, str>,
    pub name_in_path: Option<Cow<'a, str>>,
    pub query: Query<'a>,
}

impl<'a> Addressed<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self {
            stream: step(call, 1),
            name_in_path: (step(call, 0) == "topics").then(|| step(call, 3)),
            query: call.query(),
        }
    }

    /// The target of a call that destroys, which takes no parameter but its `own` and those that name or authorize it.
    pub fn exact_target(&self, own: &[&str]) -> Result<Named<'_>> {
        let naming: &[&str] = match self.name_in_path {
            Some(_) => &["system", "api-version", "aeg-sas-key"],
            None if is_pattern(&self.stream) => &["subscription", "system", "topic"],
            None => &["subscription", "system"],
        };
        let target = self.target()?;
        self.query.allow_only(&[own, naming].concat()).map(|()| target)
    }

    pub fn target(&self) -> Result<Named<'_>> {
        if let Some(mistyped) = self.query.names().find(|name| looks_mistyped(name)) {
            let advice = "a subscription is named by ?subscription=, and another system by ?system=";
            return Err(Error::invalid(format!(
                "There is no parameter {:?}; {advice}.",
                excerpt(mistyped, 40)
            )));
        }
        let (stream, name) = match &self.name_in_path {
            Some(name) if name.contains(':') => {
                return Err(Error::new(Code::MethodNotAllowed, "A call such as :receive takes POST."));
            }
            Some(name) => (Stream::Topic(&self.stream), Some(&**name)),
            None => (Stream::Type(&self.stream, self.query.text("topic")?), self.query.text("subscription")?),
        };
        Ok(Named { stream, name, system: self.query.text("system")? })
    }
}

/// Ignoring such a parameter would act on the default subscription instead. Others are ignored, since
/// proxies add their own.
fn looks_mistyped(parameter: &str) -> bool {
    let is = |known: &str| parameter.eq_ignore_ascii_case(known);
    is("name")
        || parameter.starts_with(['s', 'S']) && !["subscription", "system", PROXY_KEY].into_iter().any(is)
}

pub fn header_value(text: &str) -> HeaderValue {
    HeaderValue::from_str(&header_safe(text)).expect("percent-encoding leaves only visible ASCII")
}
