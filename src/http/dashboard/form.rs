//! What every form does. It acts once, however often it is sent; it may ask first; and if it is refused, it comes back as it was typed.

use std::sync::Arc;

use axum::{
    response::{IntoResponse, Redirect, Response},
    routing::{MethodRouter, get},
};
use maud::{Html, html};

use super::visit::{DONE, FORM_TOKEN, NONCE, Refusal, Visit, with_query};
use crate::gateway::{Code, Error, Gateway, Receipt};

const CONFIRMED: &str = "confirmed";

pub type Acted = Result<Step, Refusal>;

pub enum Step {
    Done(Receipt),
    /// Nothing has changed, and the page comes back as it was typed, with this notice.
    Tell(String),
    Ask(Question),
}

pub struct Question {
    pub title: String,
    pub consequence: Html,
    pub button: &'static str,
    /// Further fields, which keep the action to what was shown.
    pub pinned: Vec<(&'static str, String)>,
}

impl<Cause: Into<Error>> From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { error: cause.into(), field: None }
    }
}

/// Blames a field for an error in what was typed.
pub fn at(field: &str) -> impl Fn(Error) -> Refusal {
    move |error| {
        let is_typed = matches!(
            error.code,
            Code::InvalidRequest
                | Code::InvalidJson
                | Code::SchemaViolation
                | Code::TypeMismatch
                | Code::UnknownType
        );
        Refusal { field: is_typed.then(|| field.into()), error }
    }
}

impl Visit {
    pub fn is_confirmed(&self) -> bool {
        self.posted.iter().any(|(name, _)| name == CONFIRMED)
    }

    /// It leads back to this page.
    pub fn done(&self, notice: impl Into<String>) -> Acted {
        Ok(Step::Done(Receipt { notice: notice.into(), next: self.here(&[]) }))
    }

    /// An empty field has the default.
    pub fn parsed<Value: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<Value>, Refusal> {
        self.optional(name)
            .map(str::parse)
            .transpose()
            .map_err(|error| at(name)(Error::invalid(format!("{error}."))))
    }
}

pub fn with_form<Page, Act>(page: fn(Visit) -> Page, act: fn(Visit) -> Act) -> MethodRouter<Arc<Gateway>>
where
    Page: Future<Output = Response> + Send + 'static,
    Act: Future<Output = Acted> + Send + 'static,
{
    get(page).post(async move |visit: Visit| {
        // In a task, since a second click abandons the first request.
        let acted = tokio::spawn(act_once(visit.clone(), act)).await;
        match acted.unwrap_or_else(|_| Err(Error::failed_halfway().into())) {
            Ok(Step::Done(Receipt { next, .. })) => {
                Redirect::to(&with_query(next, [(DONE, visit.field(NONCE))].into_iter())).into_response()
            }
            Ok(Step::Ask(question)) => ask(&visit, question),
            Ok(Step::Tell(notice)) => page(visit.with(Some(notice), None)).await,
            Err(refusal) => page(visit.with(None, Some(refusal))).await,
        }
    })
}

async fn act_once<Act: Future<Output = Acted>>(visit: Visit, act: fn(Visit) -> Act) -> Acted {
    let submission = visit.gateway.entrance.submission(&visit.form_token, visit.field(NONCE));
    if let Some(receipt) = submission.begin().await? {
        return Ok(Step::Done(receipt));
    }
    let acted = act(visit).await;
    submission.finish(if let Ok(Step::Done(receipt)) = &acted { Some(receipt) } else { None }).await;
    acted
}

fn ask(visit: &Visit, Question { title, consequence, button, pinned }: Question) -> Response {
    let posted = visit.posted.iter().filter(|(name, _)| ![FORM_TOKEN, NONCE].contains(&&**name));
    let fields = html! {
        @for (name, value) in posted { input type="hidden" name=(name) value=(value); }
        @for (name, value) in pinned { input type="hidden" name=(name) value=(value); }
        (consequence)
        div.fields {
            button.danger name=(CONFIRMED) { (button) }
            a.button href=(visit.here(&[])) { "Cancel" }
        }
    };
    visit.page("none", &title, Ok(html! { section.card { (visit.form(fields)) } }))
}
