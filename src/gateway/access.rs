//! Who may do what.

use std::sync::Arc;

use super::{Code, Error, Gateway, Reservation, Result};
use crate::{
    auth::{Identity, Rbac, System},
    contracts::MessageType,
    model::{
        Name,
        subscription::{self, Address},
        text::{excerpt, nearest},
    },
};

/// A system, or a person who operates some.
#[derive(Clone)]
pub struct Caller {
    pub(super) identity: Arc<Identity>,
    pub(super) system: Option<Arc<System>>,
}

/// A subscription as a request names it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub message_type: &'a str,
    pub name: Option<&'a str>,
    /// Another system's, for an admin or an operator.
    pub system: Option<&'a str>,
}

/// What a call does to a subscription, which decides who besides its owner may make it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// Nobody else.
    Consume,
    /// An admin.
    Administer(&'static str),
    /// An admin, or one of the system's operators.
    Operate(&'static str),
}

impl Caller {
    /// Whose share of the gateway's capacity this call uses.
    pub(super) fn account(&self) -> Name {
        self.system.as_ref().map_or_else(|| Name::trusted("(operators)"), |system| system.id.clone())
    }

    pub(super) fn own_system(&self) -> Result<&Arc<System>> {
        self.system.as_ref().ok_or_else(|| {
            Error::new(
                Code::MissingRole,
                "An operator may only view, pause, seek and redrive, and names the system with ?system=.",
            )
        })
    }
}

impl Gateway {
    pub async fn authenticate(&self, bearer_token: &str) -> Result<Caller> {
        let caller = self.identify(self.authenticator.verify(bearer_token).await?)?;
        if self.rate.as_ref().is_some_and(|rate| rate.check_key(&caller.account()).is_err()) {
            return Err(Error::new(
                Code::RateLimited,
                "The system is calling too often (limits.requests_per_second); slow down.",
            ));
        }
        Ok(caller)
    }

    /// Room for a request's body, to be grown as it arrives.
    pub fn reserve_memory(&self, caller: &Caller) -> Reservation {
        self.memory.reserve_nothing(&caller.account())
    }

    /// Whether the caller gets to see how a type is published, or how it is consumed.
    pub fn may_see(&self, caller: &Caller, message_type: &str, publishing: bool) -> bool {
        let uses = |system: &Arc<System>| {
            if publishing { system.may_publish(message_type) } else { system.may_subscribe(message_type) }
        };
        caller.system.as_ref().is_some_and(|system| system.is_admin() || uses(system))
            || self
                .rbac
                .load()
                .systems()
                .any(|system| system.is_operated_by(&caller.identity) && uses(system))
    }

    pub(super) fn identify(&self, identity: Arc<Identity>) -> Result<Caller> {
        let rbac = self.rbac.load();
        let system = rbac.system_of(&identity).cloned();
        if system.is_none() && !rbac.systems().any(|system| system.is_operated_by(&identity)) {
            let subject = excerpt(&identity.subject, 200);
            return Err(Error::new(
                Code::UnknownSubject,
                format!("No system in rbac.json lists the subject {subject:?}."),
            ));
        }
        Ok(Caller { identity, system })
    }

    pub(super) fn message_type(&self, caller: &Caller, name: &str) -> Result<Arc<MessageType>> {
        let contracts = self.contracts.load();
        contracts.get(name).cloned().ok_or_else(|| {
            let visible = contracts.types().map(|each| &*each.name);
            let visible =
                visible.filter(|each| self.may_see(caller, each, true) || self.may_see(caller, each, false));
            let hint =
                nearest(name, visible).map_or(String::new(), |nearest| format!(" The nearest is {nearest}."));
            Error::new(Code::UnknownType, format!("There is no message type {:?}.{hint}", excerpt(name, 200)))
        })
    }

    /// The address of the subscription, if the caller may use it in this way.
    pub(super) fn authorize(&self, caller: &Caller, target: Target<'_>, usage: Use) -> Result<Address> {
        let message_type = self.message_type(caller, target.message_type)?;
        let name = target.name.unwrap_or(subscription::DEFAULT_NAME).parse();
        let name = name.map_err(|error| Error::invalid(format!("subscription: {error}.")))?;
        let (system, is_own) = self.owner(caller, target.system, usage)?;
        if is_own && !caller.own_system()?.may_subscribe(&message_type.name) {
            return Err(missing_role("subscribe", &system, &message_type.name));
        }
        let address = Address {
            system,
            message_type: message_type.name.clone(),
            name,
            topic: message_type.topic.clone(),
        };
        if let (false, Use::Administer(action) | Use::Operate(action)) = (is_own, usage) {
            audit(caller, action, &address.to_string());
        }
        Ok(address)
    }

    /// The system that a call acts on, and whether the caller acts as that system rather than over it.
    pub(super) fn owner(&self, caller: &Caller, named: Option<&str>, usage: Use) -> Result<(Name, bool)> {
        let Some(named) = named.filter(|named| caller.system.as_ref().is_none_or(|own| *own.id != **named))
        else {
            return Ok((caller.own_system()?.id.clone(), true));
        };
        let is_operator =
            |rbac: &Rbac| rbac.system(named).is_some_and(|system| system.is_operated_by(&caller.identity));
        let refusal = match usage {
            Use::Consume => {
                "Only a subscription's own system may receive and settle its messages; leave out ?system=."
            }
            _ if caller.system.as_ref().is_some_and(|system| system.is_admin()) => "",
            Use::Operate(_) if is_operator(&self.rbac.load()) => "",
            Use::Operate(_) => {
                "Acting on another system needs the role admin, or a place among its operators."
            }
            Use::Administer(_) => "Doing this for another system needs the role admin.",
        };
        if !refusal.is_empty() {
            return Err(Error::new(Code::MissingRole, refusal));
        }
        // It need not be in rbac.json any more: an admin clears up after systems that have left.
        Ok((named.parse().map_err(|error| Error::invalid(format!("system: {error}.")))?, false))
    }
}

pub(super) fn missing_role(verb: &str, system: &str, message_type: &str) -> Error {
    let prefix =
        message_type.split_once('.').map_or(String::new(), |(first, _)| format!(", {verb}_{first}.*"));
    Error::new(
        Code::MissingRole,
        format!("The system {system} needs one of the roles {verb}_{message_type}{prefix} or {verb}_*."),
    )
}

pub(super) fn audit(caller: &Caller, action: &str, on: &str) {
    let system = caller.system.as_ref().map(|system| &*system.id);
    tracing::info!(target: "audit", system, subject = caller.identity.subject, action, on, "acting on another system");
}
