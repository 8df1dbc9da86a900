//! People's sessions on the dashboard. A session is a sealed value that any gateway can open, and
//! what it may do is looked up in `rbac.json` on every request.

use std::net::IpAddr;

use super::{Caller, Code, Error, Gateway, Result};
use crate::auth::{Identity, sign_in};

pub const SESSION_SECONDS: u32 = 8 * 3600;
pub const SIGN_IN_SECONDS: u32 = 600;

impl Gateway {
    /// Where to send the person, and what their browser keeps until they are back.
    pub async fn begin_sign_in(&self, redirect_url: String) -> Result<(String, String)> {
        let (url, pending) = sign_in::begin(self.sign_in_issuer()?, &self.config.dashboard, redirect_url)
            .await
            .map_err(failed)?;
        Ok((url, self.seals.seal("sign-in", &pending, self.now().plus_seconds(SIGN_IN_SECONDS))))
    }

    pub async fn finish_sign_in(
        &self,
        pending: &str,
        code: &str,
        state: &str,
        address: IpAddr,
    ) -> Result<String> {
        let pending = self
            .seals
            .open("sign-in", pending, self.now())
            .ok_or_else(|| failed("it took too long, or began in another browser".into()))?;
        self.session_for(
            sign_in::finish(self.sign_in_issuer()?, &self.config.dashboard, pending, code, state)
                .await
                .map_err(failed)?,
            address,
        )
    }

    /// The link that `postern dev` prints.
    pub async fn sign_in_locally(&self, token: &str, address: IpAddr) -> Result<String> {
        let identity = Some(self.authenticator.verify(token).await?).filter(|identity| identity.is_dev);
        self.session_for(
            (*identity.ok_or_else(|| failed("the link is not one from `postern dev`".into()))?).clone(),
            address,
        )
    }

    pub fn resume_session(&self, session: &str, address: IpAddr) -> Result<Caller> {
        let identity = self.seals.open::<Identity>("session", session, self.now());
        let identity = identity.filter(|identity| !identity.is_dev || self.authenticator.takes_dev_tokens());
        self.identify(
            identity.ok_or_else(|| Error::new(Code::Unauthenticated, "Sign in first."))?.into(),
            address,
        )
    }

    /// Proves that a form came from a page of this session.
    pub fn form_token(&self, session: &str) -> String {
        self.seals.tag("form", session)
    }

    fn session_for(&self, mut identity: Identity, address: IpAddr) -> Result<String> {
        // A cookie holds 4 KB, and some people are in hundreds of groups.
        let rbac = self.rbac();
        identity.groups.retain(|group| rbac.systems().any(|system| system.operators.contains(group)));
        self.identify(identity.clone().into(), address)?;
        Ok(self.seals.seal("session", &identity, self.now().plus_seconds(SESSION_SECONDS)))
    }

    fn sign_in_issuer(&self) -> Result<&crate::auth::Issuer> {
        let wanted = self.config.dashboard.discovery_url.as_ref();
        let issuer = self
            .authenticator
            .issuers
            .iter()
            .find(|issuer| wanted.is_none_or(|url| *url == issuer.settings.discovery_url));
        issuer
            .map(|issuer| &**issuer)
            .ok_or_else(|| failed("dashboard.discovery_url must be that of one of the [[issuers]]".into()))
    }
}

fn failed(cause: String) -> Error {
    Error::new(Code::Unauthenticated, format!("Signing in failed: {cause}."))
}
