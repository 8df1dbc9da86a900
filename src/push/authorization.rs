//! The credentials that a request presents to its destination.

use reqwest::Request;

use super::{
    bearer::{Grant, read_grant, token_request},
    pusher::Pusher,
    sender::{NoAnswer, Outcome, set},
};
use crate::{config::azure_token, model::push::OAuth};

impl Pusher {
    /// Sends a request to the destination with the token, or with the user and password that its URL names.
    pub async fn send_authorized(&self, mut request: Request) -> Outcome {
        if let Some(token) = self.bearer.token() {
            set(&mut request, "authorization", &format!("Bearer {token}"));
        } else if let Some(credentials) = self.destination.basic_credentials() {
            if !request.headers().contains_key("authorization") {
                set(&mut request, "authorization", &format!("Basic {credentials}"));
            }
            _ = request.url_mut().set_username("");
            _ = request.url_mut().set_password(None);
        }
        self.send(request).await
    }

    /// Returns whether there is a token to present, or none is needed.
    pub async fn refresh_bearer(&self) -> bool {
        let _renewing = self.bearer.renewing.lock().await;
        let granted = match (&self.push.oauth, self.push.azure_scope()) {
            (Some(oauth), _) if !self.bearer.is_fresh() => self.ask_for_token(oauth).await,
            (_, Some(scope)) if !self.bearer.is_fresh() => azure_token(scope)
                .await
                .map(Grant::brief)
                .map_err(|cause| Err(NoAnswer::before_sending(cause))),
            _ => return true,
        };
        match granted {
            Ok(grant) => *self.bearer.grant.lock() = Some(grant),
            Err(outcome) => {
                self.count_failure(None, &outcome, 1);
                return false;
            }
        }
        true
    }

    async fn ask_for_token(&self, oauth: &OAuth) -> Result<Grant, Outcome> {
        let request = token_request(oauth)
            .ok_or_else(|| Err(NoAnswer::before_sending("oauth.tokenUrl is not a URL".into())))?;
        let mut outcome = self.send(request).await;
        if let Some(answer) = outcome.as_mut().ok().filter(|answer| answer.is_success()) {
            if let Some(grant) = read_grant(&answer.body) {
                return Ok(grant);
            }
            // What it did give may be a secret.
            answer.body = b"the token endpoint gave no access_token".into();
        }
        Err(outcome)
    }
}
