//! Access that teams ask for themselves. An approved request acts as the role would.

use std::sync::Arc;

use super::{
    access::{overseen, owner},
    audit::record,
    catalog::Catalog,
    error::{Code, Error, Result},
};
use crate::{
    contracts::MessageType,
    model::{
        Name,
        access::{AccessRequest, AccessState, Decision},
    },
    policy::{self, Action, Caller, Target},
    store::{self, Requests, Store},
};

const MAX_REASON_BYTES: usize = 2000;

pub struct Grants {
    pub(super) catalog: Arc<Catalog>,
    pub(super) store: Arc<Store>,
    /// So that an older reading never replaces a newer.
    pub(super) following: tokio::sync::Mutex<()>,
}

/// A type in the catalogue, and what one system may do with it.
pub struct Offer {
    pub contract: Arc<MessageType>,
    pub may_publish: bool,
    pub may_subscribe: bool,
    pub sees_personal: bool,
    /// A system owns it, who can be asked.
    pub is_requestable: bool,
    /// The newest.
    pub request: Option<AccessRequest>,
}

impl Catalog {
    /// The system that decides requests for a type.
    pub fn owner_of(&self, message_type: &str) -> Option<Name> {
        Some(
            self.rbac
                .load()
                .system(self.contracts.load().get(message_type)?.annotations.owner.as_ref()?)?
                .id
                .clone(),
        )
    }
}

impl Grants {
    /// Puts in force what has been approved, on whichever gateway.
    pub async fn follow(&self) -> store::Result<()> {
        let _following = self.following.lock().await;
        self.catalog.set_grants(self.store.access_requests(Requests::in_force()).await?);
        Ok(())
    }

    /// The types that a system owns, and those that the caller may use. `system` is another's, for its operator.
    pub async fn offers(&self, caller: &Caller, system: Option<&str>) -> Result<Vec<Offer>> {
        let (system, contracts) = (owner(caller, system, Action::Operate)?.0, self.catalog.contracts());
        let requests = self
            .store
            .access_requests(Requests {
                concerning: Some((vec![&system], Vec::new())),
                ..Requests::default()
            })
            .await?;
        let asking = Caller::owning(&self.catalog.rbac(), &system);
        let offer = |contract: &Arc<MessageType>| {
            let may = |action| policy::check(&asking, action, Target::Type(&contract.name)).is_ok();
            Offer {
                contract: contract.clone(),
                may_publish: may(Action::Publish),
                may_subscribe: may(Action::Consume),
                sees_personal: may(Action::SeePersonal),
                is_requestable: self.catalog.owner_of(&contract.name).is_some(),
                request: requests.iter().find(|request| request.message_type == contract.name).cloned(),
            }
        };
        Ok(contracts
            .types()
            .map(offer)
            .filter(|offer| offer.is_requestable || self.catalog.shows(caller, &offer.contract.name))
            .collect())
    }

    pub async fn request(
        &self,
        caller: &Caller,
        system: Option<&str>,
        message_type: &str,
        reason: &str,
        personal: bool,
    ) -> Result<AccessRequest> {
        let ((system, _), (name, _)) =
            (owner(caller, system, Action::Operate)?, self.catalog.known_type(caller, message_type)?);
        self.catalog.in_service(&name)?;
        let unowned = || {
            Error::invalid(format!(
                "No system owns {name} (x-owner), so only rbac.json can give access to it."
            ))
        };
        let (deciding, asking) = (
            self.catalog.owner_of(&name).ok_or_else(unowned)?,
            Caller::owning(&self.catalog.rbac(), &system),
        );
        if asking.is_unknown() {
            return Err(Error::invalid(format!(
                "Only a system in rbac.json can ask, and {system} is none. Name one with ?system=, or beside dev with --as."
            )));
        }
        if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES || reason.contains('\0') {
            return Err(Error::invalid(format!(
                "reason must tell the owner what it is for, in at most {MAX_REASON_BYTES} bytes."
            )));
        }
        let has = |action| policy::check(&asking, action, Target::Type(&name)).is_ok();
        let own = Requests { concerning: Some((vec![&system], Vec::new())), ..Requests::in_force() };
        let is_renewal = self
            .store
            .access_requests(own)
            .await?
            .iter()
            .any(|grant| grant.message_type == name && grant.expires_at.is_some());
        if !is_renewal && has(Action::Consume) && (!personal || has(Action::SeePersonal)) {
            return Err(Error::new(Code::Conflict, format!("{system} has this access to {name} already.")));
        }
        let request = self.store.request_access(&system, &name, (reason.trim(), personal), &deciding).await?;
        let request = request.ok_or_else(|| {
            Error::new(Code::Conflict, format!("{system} has an open request for {name} already."))
        })?;
        self.record(caller, "request", &request, &deciding).await;
        Ok(request)
    }

    /// The newest first: those by the systems that the caller is or oversees, and for their types.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<AccessRequest>> {
        let contracts = self.catalog.contracts();
        let decided = contracts.types().map(|each| &*each.name).filter(|name| self.decides(caller, name));
        let concerning = overseen(caller).map(|systems| (systems, decided.collect()));
        Ok(self.store.access_requests(Requests { concerning, ..Requests::default() }).await?)
    }

    pub fn decides(&self, caller: &Caller, message_type: &str) -> bool {
        let owner = self.catalog.owner_of(message_type);
        policy::check(caller, Action::Operate, owner.as_deref().map_or(Target::Deployment, Target::System))
            .is_ok()
    }

    pub async fn decide(&self, caller: &Caller, id: &str, decision: Decision) -> Result<AccessRequest> {
        let id = id.parse().unwrap_or(0);
        let found = self.store.access_requests(Requests { id: Some(id), ..Requests::default() }).await?.pop();
        let AccessRequest { message_type, state, .. } =
            found.ok_or_else(|| Error::new(Code::NotFound, "There is no request with this id."))?;
        if !self.decides(caller, &message_type) {
            return Err(Error::new(
                Code::MissingRole,
                "Only the type's owner, its operators or an admin decide a request.",
            ));
        }
        if matches!(decision, Decision::Approve(Some(until)) if until <= self.catalog.now()) {
            return Err(Error::invalid("expiresAt has passed."));
        }
        let deciding = self.catalog.owner_of(&message_type).unwrap_or_else(|| Name::trusted(""));
        let [needed, _] = decision.step();
        let decided = if state == AccessState::Expired {
            None
        } else {
            self.store.decide_access(id, decision, &deciding).await?
        };
        let conflict = || {
            Error::new(
                Code::Conflict,
                format!("The request is not {}; the list of requests has its state.", needed.name()),
            )
        };
        let request = decided.ok_or_else(conflict)?;
        self.record(caller, decision.verb(), &request, &deciding).await;
        // The duty that follows them tries again.
        _ = self.follow().await;
        Ok(request)
    }

    /// For both systems, since each sees only its own part of the audit log.
    async fn record(&self, caller: &Caller, action: &str, request: &AccessRequest, deciding: &str) {
        let AccessRequest { id, system, message_type, personal, expires_at, .. } = request;
        let until = expires_at.map(|at| format!(", until {at}")).unwrap_or_default();
        let detail = format!("request {id}{}{until}", if *personal { ", with personal data" } else { "" });
        for concerned in std::collections::BTreeSet::from([&**system, deciding])
            .into_iter()
            .filter(|system| !system.is_empty())
        {
            record(
                &self.store,
                caller,
                action,
                (concerned, &format!("{system}/{message_type}")),
                &format!("{detail}; noted for {concerned}"),
            )
            .await;
        }
    }
}
