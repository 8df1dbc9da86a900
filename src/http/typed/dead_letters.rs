use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use utoipa::{IntoParams, ToSchema};

use super::{Addressed, description::Message};
use crate::{
    gateway::{Code, Error, Result},
    http::{query::Query, request::Call},
    model::{
        Name, Timestamp,
        dead_letter::{self, DeadLetterId, Reason, Search, Selection},
        subscription::within,
    },
};

#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
struct Parameters<'a> {
    /// The `next` of the page before.
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    after: Option<DeadLetterId>,
    /// 100 if left out. A page of large messages holds fewer.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// A dead letter's own id.
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    id: Option<DeadLetterId>,
    message_id: Option<&'a str>,
    #[param(inline)]
    reason: Option<Reason>,
    /// Dead-lettered at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// Dead-lettered before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
    /// Found in the message, its envelope or the reject's reason, in any letter case.
    text: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterPage {
    dead_letters: Vec<DeadLetter>,
    /// Pass it as `after` for the next page; null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DeadLetter {
    /// The dead letter's own.
    id: String,
    message_id: String,
    reason: Reason,
    /// What the consumer said when it rejected the message.
    detail: Option<String>,
    delivery_count: u32,
    #[schema(value_type = String)]
    publisher: Name,
    client_tracking_id: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    accepted_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    dead_lettered_at: Timestamp,
    #[schema(value_type = Message)]
    message: Box<RawValue>,
}

/// Either `ids`, or `all`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DeadLetterSelection {
    #[schema(value_type = Option<Vec<String>>)]
    ids: Option<Vec<Value>>,
    all: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Redriven {
    redriven: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Discarded {
    discarded: u64,
}

/// List and search dead letters
#[utoipa::path(
    get,
    path = "/message/{type}/deadletters",
    operation_id = "listDeadLetters",
    tag = "manage",
    params(Parameters),
    responses((status = 200, description = "One page, oldest first.", body = DeadLetterPage)),
)]
pub async fn list(call: Call) -> Result<Json<DeadLetterPage>> {
    let addressed = Addressed::new(&call);
    let search = Parameters::read(&addressed.query)?.into_search()?;
    let (found, more) = call.gateway.dead_letters(&call.caller, addressed.target()?, &search).await?;
    let next = found.last().filter(|_| more).map(|last| last.id.to_string());
    Ok(Json(DeadLetterPage {
        dead_letters: found
            .into_iter()
            .map(|letter| DeadLetter::new(letter, addressed.name_in_path.is_some()))
            .collect::<Result<_>>()?,
        next,
    }))
}

/// Send dead letters to this subscription again
#[utoipa::path(
    post,
    path = "/message/{type}/deadletters/redrive",
    operation_id = "redriveDeadLetters",
    tag = "manage",
    request_body = DeadLetterSelection,
    responses((status = 200, description = "How many were found.", body = Redriven)),
)]
pub async fn redrive(call: Call) -> Result<Json<Redriven>> {
    let selection = call.json::<DeadLetterSelection>().await?.try_into()?;
    Ok(Json(Redriven {
        redriven: call.gateway.redrive(&call.caller, Addressed::new(&call).target()?, selection).await?,
    }))
}

/// Delete dead letters
#[utoipa::path(
    post,
    path = "/message/{type}/deadletters/discard",
    operation_id = "discardDeadLetters",
    tag = "manage",
    request_body = DeadLetterSelection,
    responses((status = 200, description = "How many were found.", body = Discarded)),
)]
pub async fn discard(call: Call) -> Result<Json<Discarded>> {
    let selection = call.json::<DeadLetterSelection>().await?.try_into()?;
    Ok(Json(Discarded {
        discarded: call.gateway.discard(&call.caller, Addressed::new(&call).target()?, selection).await?,
    }))
}

impl<'a> Parameters<'a> {
    fn read(query: &'a Query<'_>) -> Result<Self> {
        let reason =
            query.text("reason")?.map(|reason| serde_json::from_value(reason.to_ascii_lowercase().into()));
        Ok(Self {
            after: query.parsed("after")?,
            limit: query.number("limit")?,
            id: query.parsed("id")?,
            message_id: query.text("messageId")?,
            reason: reason
                .transpose()
                .map_err(|_| Error::invalid("reason must be rejected, too_many_deliveries or expired."))?,
            from: query.parsed("from")?,
            to: query.parsed("to")?,
            text: query.text("text")?,
        })
    }

    fn into_search(self) -> Result<Search> {
        Ok(Search {
            after: self.after.unwrap_or(0),
            limit: within("limit", self.limit.unwrap_or(100), 1..=1000).map_err(Error::invalid)? as usize,
            id: self.id,
            message_id: self.message_id.map(Into::into),
            reason: self.reason,
            from: self.from,
            to: self.to,
            text: self.text.map(Into::into),
        })
    }
}

impl DeadLetter {
    /// On a topic's routes the message is the whole CloudEvent, as it is when received there.
    fn new(letter: dead_letter::DeadLetter, as_event: bool) -> Result<Self> {
        let message = &letter.message;
        Ok(Self {
            id: letter.id.to_string(),
            message_id: message.id().into(),
            reason: letter.reason,
            detail: letter.detail,
            delivery_count: letter.delivery_count,
            publisher: message.publisher.clone(),
            client_tracking_id: message.tracing().tracking_id.map(Into::into),
            accepted_at: message.accepted_at(),
            dead_lettered_at: letter.dead_at,
            message: RawValue::from_string(if as_event { message.envelope() } else { message.data().into() })
                .map_err(|_| Error::new(Code::Internal, "A stored message is damaged."))?,
        })
    }
}

impl TryFrom<DeadLetterSelection> for Selection {
    type Error = Error;

    fn try_from(selection: DeadLetterSelection) -> Result<Self> {
        let id = |id: &Value| id.as_i64().or_else(|| id.as_str()?.parse().ok());
        let not_ids =
            || Error::invalid("ids takes the dead letters' own ids, as listed, and not their messageId.");
        match (selection.ids, selection.all) {
            (Some(ids), None | Some(false)) => {
                ids.iter().map(id).collect::<Option<_>>().map(Self::Ids).ok_or_else(not_ids)
            }
            (None, Some(true)) => Ok(Self::All),
            _ => Err(Error::invalid(r#"Send either {"ids": […]} or {"all": true}."#)),
        }
    }
}
