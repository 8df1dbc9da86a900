//! From the subscription that a request names to its address, if the caller may use it.

use std::sync::Arc;

use super::{Caller, Code, Error, Gateway, Result};
use crate::{
    auth::System,
    config::TopicSettings,
    contracts::MessageType,
    model::{
        Name, OWN_SYSTEM,
        subscription::{self, Address},
        text::{excerpt, nearest},
    },
};

/// A subscription as a request names it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub stream: Stream<'a>,
    pub name: Option<&'a str>,
    /// Another system's, for an admin or an operator.
    pub system: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum Stream<'a> {
    Type(&'a str),
    /// Unless the topic is open, the subscription's name is `<type>` or `<type>~<name>`.
    Topic(&'a str),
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

impl Gateway {
    pub(super) fn message_type(&self, caller: &Caller, name: &str) -> Result<Arc<MessageType>> {
        let contracts = self.contracts.load();
        contracts.get(name).cloned().ok_or_else(|| {
            let visible = contracts.types().map(|each| &*each.name);
            let visible = visible.filter(|each| self.may_see_at_all(caller, each));
            let hint =
                nearest(name, visible).map_or(String::new(), |nearest| format!(" The nearest is {nearest}."));
            Error::new(Code::UnknownType, format!("There is no message type {:?}.{hint}", excerpt(name, 200)))
        })
    }

    /// The address of the subscription, if the caller may use it in this way.
    pub(super) fn authorize(&self, caller: &Caller, target: Target<'_>, usage: Use) -> Result<Address> {
        let name = target.name.unwrap_or(subscription::DEFAULT_NAME);
        let (topic, message_type, name) = match target.stream {
            Stream::Type(message_type) => {
                let message_type = self.message_type(caller, message_type)?;
                (self.topic(caller.address, &message_type.topic)?.0, Some(message_type.name.clone()), name)
            }
            Stream::Topic(topic) => match self.topic(caller.address, topic)? {
                (topic, settings) if settings.is_open() => {
                    if target.system.is_none()
                        && let Some(declared) = declared(caller, topic, settings, name, usage)
                    {
                        return declared;
                    }
                    (topic, None, name)
                }
                (topic, _) => {
                    let (message_type, name) =
                        name.split_once('~').unwrap_or((name, subscription::DEFAULT_NAME));
                    (topic, Some(self.type_in(topic, message_type)?), name)
                }
            },
        };
        let name = name.parse().map_err(|error| Error::invalid(format!("subscription: {error}.")))?;
        let (system, is_own) = self.owner(caller, target.system, usage)?;
        let address = Address { system, message_type, name, topic: topic.clone() };
        if is_own {
            check_role(caller.own_system()?, &address)?;
        } else if let Use::Administer(action) | Use::Operate(action) = usage {
            audit(caller, action, &address.to_string());
        }
        Ok(address)
    }

    fn type_in(&self, topic: &Name, message_type: &str) -> Result<Name> {
        let contracts = self.contracts.load();
        let found = contracts.get(message_type).filter(|found| found.topic == *topic);
        found.map(|found| found.name.clone()).ok_or_else(|| {
            let advice = "is named <type> or <type>~<name>, after one of its message types";
            Error::new(Code::NoSubscription, format!("A subscription on {topic} {advice}."))
        })
    }

    /// The system that a call acts on, and whether the caller acts as that system rather than over it.
    pub(super) fn owner(&self, caller: &Caller, named: Option<&str>, usage: Use) -> Result<(Name, bool)> {
        let Some(named) = named.filter(|named| caller.system.as_ref().is_none_or(|own| *own.id != **named))
        else {
            return Ok((caller.own_system()?.id.clone(), true));
        };
        let refusal = match usage {
            Use::Consume => Some(
                "Only a subscription's own system may receive and settle its messages; leave out ?system=.",
            ),
            _ if caller.is_admin() => None,
            Use::Operate(_)
                if self.rbac.load().system(named).is_some_and(|system| caller.operates(system)) =>
            {
                None
            }
            Use::Operate(_) => {
                Some("Acting on another system needs the role admin, or a place among its operators.")
            }
            Use::Administer(_) => Some("Doing this for another system needs the role admin."),
        };
        if let Some(refusal) = refusal {
            return Err(Error::new(Code::MissingRole, refusal));
        }
        // It need not be in rbac.json any more: an admin clears up after systems that have left.
        Ok((named.parse().map_err(|error| Error::invalid(format!("system: {error}.")))?, false))
    }

    /// Whether the subscription's owner may have its messages today, whoever set it up.
    pub(super) fn check_owner(&self, address: &Address) -> Result<()> {
        let topic = self.config.topics.get(&address.topic).filter(|topic| !topic.disabled);
        if *address.system == *OWN_SYSTEM
            && topic.is_some_and(|topic| topic.subscriptions.contains_key(&address.name))
        {
            return Ok(());
        }
        let rbac = self.rbac.load();
        let owner = rbac
            .system(&address.system)
            .ok_or_else(|| Error::invalid(format!("system: rbac.json has no system {}.", address.system)))?;
        topic
            .ok_or_else(|| Error::new(Code::NotFound, format!("The topic {} is disabled.", address.topic)))?;
        check_role(owner, address)
    }
}

/// A subscription that the settings declare on an open topic. `None` if the name is free for a system's own.
fn declared(
    caller: &Caller,
    topic: &Name,
    settings: &TopicSettings,
    name: &str,
    usage: Use,
) -> Option<Result<Address>> {
    let Some((name, declared)) =
        settings.subscriptions.iter().find(|(declared, _)| declared.eq_ignore_ascii_case(name))
    else {
        let unknown = || {
            Err(Error::new(
                Code::NoSubscription,
                format!("The settings declare no such subscription on {topic}."),
            ))
        };
        return caller.key_of.is_some().then(unknown);
    };
    let address = Address::declared(topic, name);
    let allowed = match usage {
        Use::Administer(action) | Use::Operate(action) if caller.is_admin() => {
            audit(caller, action, &address.to_string());
            Ok(())
        }
        Use::Administer(_) => Err(Error::new(
            Code::MissingRole,
            "The settings declare this subscription, so changing it needs the role admin.",
        )),
        // Whoever may pull a subscription could drain it anyway, but a pushed one is nobody's to touch.
        Use::Operate(_) if declared.0.pushes() => Err(Error::new(
            Code::MissingRole,
            "The settings declare this push subscription, so it needs the role admin.",
        )),
        _ if caller.key_of.as_ref() == Some(topic) || settings.anonymous => Ok(()),
        _ => caller.own_system().and_then(|system| check_role(system, &address)),
    };
    Some(allowed.map(|()| address))
}

fn check_role(system: &System, address: &Address) -> Result<()> {
    match &address.message_type {
        Some(message_type) if system.may_subscribe(message_type) => Ok(()),
        Some(message_type) => Err(missing_role("subscribe", &system.id, message_type)),
        None if system.may_subscribe_topic(&address.topic) => Ok(()),
        None => Err(Error::new(
            Code::MissingRole,
            format!("The system {} needs the role subscribe_topic:{}.", system.id, address.topic),
        )),
    }
}

pub(super) fn missing_role(verb: &str, system: &str, message_type: &str) -> Error {
    if verb == "publish" && crate::model::is_system_event(message_type) {
        return Error::new(
            Code::MissingRole,
            "Only Postern itself publishes the types that start with \"postern.\".",
        );
    }
    let prefix =
        message_type.split_once('.').map_or(String::new(), |(first, _)| format!(", {verb}_{first}.*"));
    Error::new(
        Code::MissingRole,
        format!("The system {system} needs one of the roles {verb}_{message_type}{prefix} or {verb}_*."),
    )
}

pub(super) fn audit(caller: &Caller, action: &str, on: &str) {
    let system = caller.system.as_ref().map(|system| &*system.id);
    let subject = caller.identity.as_ref().map(|identity| &identity.subject);
    tracing::info!(target: "audit", system, subject, action, on, "acting on another system");
}
