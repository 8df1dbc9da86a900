//! Checking a subscription's settings against the clock, the contracts and what the operator allows.

use crate::{
    config::Config,
    contracts::{Contracts, Field},
    gateway::error::{Error, Result},
    model::{
        Timestamp,
        filter::{Condition, Filter, Key},
        json,
        push::Property,
        subscription::{Address, Patch, Settings, Start},
        text::{excerpt, nearest},
    },
};

const ENVELOPE_ATTRIBUTES: [&str; 11] = [
    "id",
    "type",
    "source",
    "time",
    "subject",
    "clienttrackingid",
    "traceparent",
    "dataversion",
    "dataschema",
    "datacontenttype",
    "partitionkey",
];

pub(super) struct SettingsRules<'a> {
    pub config: &'a Config,
    pub contracts: &'a Contracts,
    pub now: Timestamp,
}

impl SettingsRules<'_> {
    /// What a patch would make of a new subscription.
    pub fn settings_alone(&self, patch: &Patch) -> Result<Settings> {
        patch.apply(None, &self.config.subscription_defaults.settings).map_err(Error::invalid)
    }

    pub fn check_start(&self, key: &str, start: Start) -> Result<()> {
        // A caller's clock may be a little ahead.
        if matches!(start, Start::At(time) if time > self.now.plus_seconds(60)) {
            return Err(Error::invalid(format!("{key} is in the future; use \"now\" or an earlier time.")));
        }
        Ok(())
    }

    pub fn check_patch(&self, address: &Address, patch: &Patch) -> Result<()> {
        self.check_start("startFrom", patch.start_from)?;
        let settings = self.settings_alone(patch)?;
        if settings.expires_at.is_some_and(|at| at <= self.now) {
            return Err(Error::invalid("expiresAt is in the past; use a later time, or unsubscribe."));
        }
        self.config
            .check_recipients(&settings.dead_letter_emails)
            .map_err(|problem| Error::invalid(format!("deadLetterEmails: {problem}.")))?;
        // An open topic takes events of any shape, and a type that has been removed has no rules left.
        let mut types: Vec<_> = self.contracts.taken_by(address).map(|each| &*each.name).collect();
        if types.is_empty() {
            return Ok(());
        }
        if let Some(filter) = &settings.filter {
            let refuse = |problem| Error::invalid(format!("filter: {problem}."));
            check_included(address, &types, filter).map_err(refuse)?;
            types.retain(|name| filter.includes_type(name));
            for condition in filter.conditions() {
                for_any(&types, |name| self.check_condition(address, name, condition, filter))
                    .map_err(refuse)?;
            }
        }
        for (name, property) in settings.push.iter().flat_map(|push| &push.headers) {
            if let Property::Dynamic { from } = property {
                let checked =
                    Key::parse(from).and_then(|key| for_any(&types, |name| self.check_key(name, &key)));
                checked.map_err(|problem| Error::invalid(format!("push: headers: {name:?}: {problem}.")))?;
            }
        }
        Ok(())
    }

    fn check_condition(
        &self,
        address: &Address,
        message_type: &str,
        condition: &Condition,
        filter: &Filter,
    ) -> Result<(), String> {
        self.check_key(message_type, &condition.key)?;
        match &condition.key {
            Key::Type if !condition.holds_for_text(Some(message_type)) => {
                Err(format!("{:?} on the type never holds, since {}", condition.operator, gets_only(address)))
            }
            Key::Data(path) => self.check_operator(message_type, path, condition, filter.searches_arrays()),
            _ => Ok(()),
        }
    }

    /// Refuses a condition that compares with another JSON type than the schema's, or with none of its values.
    fn check_operator(
        &self,
        message_type: &str,
        path: &[String],
        condition: &Condition,
        in_arrays: bool,
    ) -> Result<(), String> {
        let Some(compared) = condition.compared_type() else { return Ok(()) };
        let Some(schema) = self.contracts.get(message_type).map(|each| each.schema()) else { return Ok(()) };
        let (key, operator) = (spell(path), condition.operator);
        let mut steps: Vec<_> = path.iter().map(|key| Some(key.as_str())).collect();
        let mut domain = schema.domain(&steps);
        if !domain.allows(compared) && domain.allows("array") {
            if !in_arrays {
                return Err(format!(
                    "{key:?} is an array; set enableAdvancedFilteringOnArrays to look into it"
                ));
            }
            steps.push(None);
            domain = schema.domain(&steps);
        } else if in_arrays && domain.allows("array") {
            return Ok(());
        }
        if !domain.allows(compared) {
            let found = domain.types.iter().flatten().find(|name| **name != "null").unwrap_or(&"null");
            let article = if found.starts_with(['a', 'o']) { "an" } else { "a" };
            return Err(format!("{key:?} is {article} {found}, and {operator:?} compares {compared}s"));
        }
        let holds = |value: &&serde_json::Value| {
            json::parse(&value.to_string())
                .is_ok_and(|value| condition.holds_for_json(Some(value.root()), false))
        };
        match domain
            .values
            .filter(|values| !values.iter().any(holds) && !condition.holds_for_json(None, false))
        {
            Some(values) => {
                let values = excerpt(&serde_json::json!(values).to_string(), 300);
                Err(format!("{key:?} is one of {values}, and {operator:?} holds for none of them"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a key that no message of the type can have.
    fn check_key(&self, message_type: &str, key: &Key) -> std::result::Result<(), String> {
        let mistake = match key {
            Key::Attribute(name) if !ENVELOPE_ATTRIBUTES.contains(&name.as_str()) => {
                Some((name.clone(), nearest(name, ENVELOPE_ATTRIBUTES).unwrap_or_default().into()))
            }
            Key::Data(path) => self
                .contracts
                .get(message_type)
                .and_then(|each| each.schema().rules_out(path))
                .map(|nearest| (spell(path), spell(&nearest))),
            _ => None,
        };
        match mistake {
            Some((key, nearest)) => {
                // People leave out the way to a property more often than they misspell it.
                let last_step = key.rsplit('.').next().unwrap_or_default();
                let fields =
                    self.contracts.get(message_type).map(|each| each.schema().fields()).unwrap_or_default();
                let mut namesakes = fields.iter().filter(|field| {
                    field.path.last().is_some_and(|step| step.eq_ignore_ascii_case(last_step))
                });
                let nearest = namesakes.find_map(Field::filter_key).unwrap_or(nearest);
                Err(format!("no {message_type} has the key {key:?}; the nearest is {nearest:?}"))
            }
            None => Ok(()),
        }
    }
}

/// A pattern's included types are what it reads and needs roles for, so those are spelled exactly.
fn check_included(address: &Address, types: &[&str], filter: &Filter) -> Result<(), String> {
    let is_known = |name: &str| match address.pattern() {
        Some(_) => types.contains(&name),
        None => name.eq_ignore_ascii_case(address.stream()),
    };
    let Some(other) = filter.included_types().unwrap_or_default().iter().find(|name| !is_known(name)) else {
        return Ok(());
    };
    let exactly = address.pattern().map_or("", |_| ", and each must be a type, spelled exactly");
    Err(format!("includedEventTypes names {other:?}, but {}{exactly}", gets_only(address)))
}

fn gets_only(address: &Address) -> String {
    let topic = address.pattern().map_or(String::new(), |_| format!(" in the topic {}", address.topic));
    format!("this subscription gets only {}{topic}", address.stream())
}

/// What works for none of the types is refused as for the first.
fn for_any(types: &[&str], check: impl Fn(&str) -> Result<(), String>) -> Result<(), String> {
    let mut outcomes = types.iter().map(|name| check(name));
    outcomes.next().unwrap_or(Ok(())).or_else(|problem| outcomes.find(Result::is_ok).unwrap_or(Err(problem)))
}

fn spell(path: &[String]) -> String {
    path.iter().fold("data".to_owned(), |key, step| format!("{key}.{step}"))
}
