//! Who may publish what, decided before a body is read.

use std::sync::Arc;

use super::{
    events::{EventRules, Events},
    mixed::Mixed,
    options::{PublishOptions, Shape},
    publisher::Publisher,
    publishing::{Content, Publishing},
};
use crate::{
    broker::Publication,
    contracts::{Effort, MessageType},
    gateway::error::Result,
    model::{Name, OWN_SYSTEM},
    policy::{self, Action, Caller, Standing, Target},
};

impl Publisher {
    pub fn authorize(&self, caller: &Caller, message_type: &str, shape: Shape) -> Result<Publishing> {
        if message_type.contains('*') {
            let (stream, _) = self.catalog.known_pattern(caller, message_type)?;
            policy::check(caller, Action::Publish, Target::OwnSystem)?;
            let mixed =
                Mixed { catalog: self.catalog.clone(), caller: caller.clone(), pattern: stream.clone() };
            return Ok(Publishing {
                publisher: caller.account(),
                stream,
                content: Content::Mixed(mixed.into()),
                shape,
            });
        }
        let contract = self.contract_for(caller, message_type)?;
        self.catalog.topic(caller.address, &contract.topic)?;
        Ok(Publishing::typed(caller.account(), contract, shape))
    }

    pub fn authorize_events(&self, caller: &Caller, topic: &str, rules: EventRules) -> Result<Publishing> {
        let (name, settings) = self.catalog.topic(caller.address, topic)?;
        let is_open = settings.is_open();
        let standing = policy::check(
            caller,
            Action::Publish,
            Target::Topic { name, is_open, is_anonymous: settings.anonymous },
        )?;
        let events = Events {
            rules,
            is_open,
            homes: self.catalog.homes.load_full(),
            limited: (standing != Standing::Key).then(|| caller.clone()),
        };
        Ok(Publishing {
            publisher: caller.account(),
            stream: name.clone(),
            content: Content::Events(events.into()),
            shape: rules.shape,
        })
    }

    /// For Postern's own events. `None` if only a newer gateway knows the type.
    pub fn authorize_system_event(&self, message_type: &str) -> Option<Publishing> {
        Some(Publishing::typed(
            Name::trusted(OWN_SYSTEM),
            self.catalog.contracts().get(message_type)?.clone(),
            Shape::Single,
        ))
    }

    /// Beside `dev`, an admin can be any system anyway, and so publishes as one that may.
    pub fn stand_in(&self, caller: &Caller, message_type: &str) -> Caller {
        let is_local = caller.identity.as_ref().is_some_and(|identity| identity.is_dev);
        let (mut stand_in, rbac) = (caller.clone(), self.catalog.rbac());
        if is_local && policy::check(caller, Action::Administer, Target::Deployment).is_ok() {
            stand_in.system = policy::systems_that_may(&rbac, Action::Publish, Target::Type(message_type))
                .next()
                .cloned()
                .or(stand_in.system);
        }
        stand_in
    }

    /// Checks one message that comes from no address, and leaves storing it to the caller. A refusal quotes none of it.
    pub(in crate::gateway) fn judge(
        &self,
        system: &Caller,
        message_type: &str,
        body: &[u8],
        mut options: PublishOptions,
        effort: &Effort,
    ) -> Result<Publication, String> {
        let contract = self.contract_for(system, message_type).map_err(|error| {
            self.note_early_refusal(system, message_type, body, options.tracking_id.as_deref(), &error);
            error.message
        })?;
        if self.catalog.config.topics.get(&contract.topic).is_none_or(|topic| topic.disabled) {
            return Err(format!("The topic {} is disabled.", contract.topic));
        }
        let publishing = Publishing::typed(system.account(), contract, Shape::Single);
        let prepared =
            publishing.prepare(&self.catalog, body, &mut options, effort).map(|(publication, _)| publication);
        prepared.map_err(|error| {
            self.note_refusal(
                (&publishing.publisher, &publishing.stream),
                body,
                options.tracking_id.as_deref(),
                &error,
            )
        })
    }

    fn contract_for(&self, caller: &Caller, message_type: &str) -> Result<Arc<MessageType>> {
        let (name, _) = self.catalog.known_type(caller, message_type)?;
        policy::check(caller, Action::Publish, Target::OwnSystem)?;
        policy::check(caller, Action::Publish, Target::Type(&name))?;
        self.catalog.in_service(&name)
    }
}
