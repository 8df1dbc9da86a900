//! The calls that are made for every message. The server hands them over without the router, whose
//! boxed layers and parsed parameters would be a tenth of their cost.

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, header},
    response::Response,
    routing::any,
};

use super::{publish, receive, settle};
use crate::{
    gateway::{Gateway, Result},
    http::{error::wrong_method, request::Incoming},
};

#[derive(Clone, Copy)]
pub enum Traffic {
    Publish,
    PublishBatch,
    Receive,
    ReceiveBatch,
    Acknowledge,
    AcknowledgeBatch,
    Release,
    Renew,
    Reject,
}

/// `HEAD` is not among the methods, as it must not lock or settle anything.
const CALLS: [(&str, &[&str], Traffic); 9] = [
    ("publish", &["POST"], Traffic::Publish),
    ("publish-batch", &["POST"], Traffic::PublishBatch),
    ("receive", &["GET"], Traffic::Receive),
    ("receive-batch", &["GET"], Traffic::ReceiveBatch),
    ("acknowledge", &["GET", "POST"], Traffic::Acknowledge),
    ("acknowledge-batch", &["POST"], Traffic::AcknowledgeBatch),
    ("release", &["POST"], Traffic::Release),
    ("renew", &["POST"], Traffic::Renew),
    ("reject", &["POST"], Traffic::Reject),
];

impl Traffic {
    pub fn of(base: &str, method: &Method, path: &str) -> Option<Self> {
        let (_, name) = path.strip_prefix(base)?.strip_prefix("/message/")?.split_once('/')?;
        let (_, methods, traffic) = CALLS.iter().find(|(known, ..)| *known == name)?;
        methods.contains(&method.as_str()).then_some(*traffic)
    }

    pub async fn answer(self, gateway: &Arc<Gateway>, incoming: Incoming) -> Result<Response> {
        let caller = incoming.authenticate(gateway).await?;
        let call = &incoming.into_call(gateway, caller);
        match self {
            Self::Publish => publish::publish(call).await,
            Self::PublishBatch => publish::publish_batch(call).await,
            Self::Receive => receive::receive(call).await,
            Self::ReceiveBatch => receive::receive_batch(call).await,
            Self::Acknowledge => settle::acknowledge(call).await,
            Self::AcknowledgeBatch => settle::acknowledge_batch(call).await,
            Self::Release => settle::release(call).await,
            Self::Renew => settle::renew(call).await,
            Self::Reject => settle::reject(call).await,
        }
    }
}

/// The router sees these paths only with a wrong method.
pub fn refusals(base: &str) -> Router<Arc<Gateway>> {
    CALLS.into_iter().fold(Router::new(), |router, (name, methods, _)| {
        let refuse = async move || ([(header::ALLOW, methods.join(","))], wrong_method());
        router.route(&format!("{base}/message/{{type}}/{name}"), any(refuse))
    })
}
