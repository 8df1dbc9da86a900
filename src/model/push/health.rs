use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Timestamp;

/// How pushing is going, for the subscription's owner.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PushHealth)]
pub struct Health {
    pub state: State,
    /// The newest first.
    pub recent_failures: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PushState)]
pub enum State {
    #[default]
    Starting,
    /// The endpoint has not consented yet, and messages wait.
    AwaitingValidation,
    Active,
    /// The endpoint is being probed with one message at a time.
    Failing,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = PushFailure)]
pub struct Failure {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub message_id: Option<String>,
    /// Null if there was no answer.
    pub status: Option<u16>,
    /// The start of the answer, or why there was none.
    pub response: String,
}
