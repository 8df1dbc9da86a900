//! The typed API: `/message/{type}/…` and `/subscriptions`.

mod dead_letters;
mod description;
mod publish;
mod receive;
mod settle;
mod subscriptions;

use std::{borrow::Cow, sync::Arc};

use axum::{
    Router,
    http::{HeaderName, HeaderValue},
    routing::{get, post},
};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

pub use self::description::description;
use super::request::{Call, Query};
use crate::gateway::{Gateway, Result, Target};

const MESSAGE_ID: HeaderName = HeaderName::from_static("x-messagingapi-messageid");
const TRACKING_ID: &str = "x-ms-client-tracking-id";
const TRACEPARENT: &str = "traceparent";

pub fn routes(base: &str) -> Router<Arc<Gateway>> {
    // axum would run a GET handler for HEAD too, and these must not lock or settle anything then.
    let no_head = |allowed: &'static str| async move || ([("allow", allowed)], super::error::wrong_method());
    let calls = [
        ("publish", post(publish::publish)),
        ("publish-batch", post(publish::publish_batch)),
        ("subscribe", post(subscriptions::subscribe)),
        ("unsubscribe", post(subscriptions::unsubscribe)),
        ("seek", post(subscriptions::seek)),
        ("receive", get(receive::receive).head(no_head("GET"))),
        ("receive-batch", get(receive::receive_batch).head(no_head("GET"))),
        ("acknowledge", get(settle::acknowledge).post(settle::acknowledge).head(no_head("GET,POST"))),
        ("acknowledge-batch", post(settle::acknowledge_batch)),
        ("release", post(settle::release)),
        ("renew", post(settle::renew)),
        ("reject", post(settle::reject)),
        ("deadletters", get(dead_letters::list)),
        ("deadletters/redrive", post(dead_letters::redrive)),
        ("deadletters/discard", post(dead_letters::discard)),
    ];
    let root = Router::new().route(&format!("{base}/subscriptions"), get(subscriptions::list));
    calls.into_iter().fold(root, |router, (call, handler)| {
        router.route(&format!("{base}/message/{{type}}/{call}"), handler)
    })
}

/// The `{type}` of the route.
fn message_type(call: &Call) -> Cow<'_, str> {
    let route = &call.uri.path()[call.gateway.config.base_path.len()..];
    percent_decode_str(route.split('/').nth(2).unwrap_or_default()).decode_utf8_lossy()
}

/// A call on one subscription.
struct Addressed<'a> {
    message_type: Cow<'a, str>,
    query: Query<'a>,
}

impl<'a> Addressed<'a> {
    fn new(call: &'a Call) -> Self {
        Self { message_type: message_type(call), query: call.query() }
    }

    fn target(&self) -> Result<Target<'_>> {
        Ok(Target {
            message_type: &self.message_type,
            name: self.query.text("subscription")?,
            system: self.query.text("system")?,
        })
    }
}

/// Text that is not ASCII is percent-encoded, since clients disagree on how to read it otherwise.
fn header_value(text: &str) -> HeaderValue {
    let encoded: Cow<'_, str> = utf8_percent_encode(text, CONTROLS).into();
    HeaderValue::from_str(&encoded).expect("percent-encoding leaves only visible ASCII")
}
