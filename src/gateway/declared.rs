//! The subscriptions that the settings declare, made at every start.

use super::{Error, Gateway, Result};
use crate::{
    config::DeclaredSubscription,
    model::subscription::{Address, Patch},
};

impl Gateway {
    pub(super) async fn declare_subscriptions(&self) -> std::result::Result<(), String> {
        for (index, declared) in self.config.subscriptions.iter().enumerate() {
            self.declare_typed(declared).await.map_err(|error| format!("subscriptions[{index}]: {error}"))?;
        }
        for (topic, settings) in self.config.topics.iter().filter(|(_, settings)| !settings.disabled) {
            for (name, declared) in &settings.subscriptions {
                self.declare(&Address::declared(topic, name), declared.0.clone())
                    .await
                    .map_err(|error| format!("topics.{topic}.subscriptions.{name}: {error}"))?;
            }
        }
        Ok(())
    }

    async fn declare_typed(&self, declared: &DeclaredSubscription) -> Result<()> {
        let DeclaredSubscription { system, message_type, name, patch } = declared.clone();
        let unknown = || {
            Error::invalid(format!(
                "type: there is no schema {message_type}.json; add it, or remove this entry"
            ))
        };
        let topic = self.contracts().get(&message_type).ok_or_else(unknown)?.topic.clone();
        self.declare(&Address { system, message_type: Some(message_type), name, topic }, patch).await
    }

    async fn declare(&self, address: &Address, patch: Patch) -> Result<()> {
        self.check_owner(address)?;
        // One whose time has passed stays expired rather than stopping the start.
        if self.settings_alone(&patch)?.expires_at.is_none_or(|at| at > self.broker.now()) {
            self.subscribe_at(address, patch).await?;
        }
        Ok(())
    }
}
