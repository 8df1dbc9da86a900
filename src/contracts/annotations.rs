//! What a type's schema says besides what is valid.

use serde_json::Value;

use super::{
    personal::Marks,
    schema::{Schema, escape, meant},
};
use crate::model::{Timestamp, json::Pointer};

const KEYWORDS: [&str; 7] =
    ["x-id", "x-subject", "x-ordering-key", "x-deduplicate", "x-owner", "x-revision", "x-sunset"];

pub struct Annotations {
    pub id: Option<Pointer>,
    pub subject: Option<Pointer>,
    pub ordering_key: Option<Pointer>,
    pub data_subject: Option<Pointer>,
    /// A system's id, or any text.
    pub owner: Option<String>,
    pub deduplicate: bool,
    pub revision: u32,
    pub is_deprecated: bool,
    pub sunset: Option<Timestamp>,
}

impl Annotations {
    pub(super) fn read(schema: &Schema, marks: Option<&Marks>) -> Result<Self, String> {
        let root = schema.root();
        let mut keywords = root.as_object().into_iter().flat_map(|root| root.keys());
        if let Some((keyword, name)) =
            keywords.find_map(|keyword| Some(keyword).zip(meant(keyword, KEYWORDS)))
        {
            return Err(format!("{keyword} has no effect; write {name}"));
        }
        let flag =
            |keyword| read(root, keyword, "true or false", Value::as_bool).map(Option::unwrap_or_default);
        let revision = |value: &Value| u32::try_from(value.as_u64()?).ok().filter(|revision| *revision > 0);
        let time = "a time with its zone, such as \"2030-01-02T15:04:05Z\"";
        let sunset = read(root, "x-sunset", time, |value| value.as_str()?.parse().ok())?;
        let annotations = Self {
            id: pointer(schema, "x-id")?,
            subject: pointer(schema, "x-subject")?,
            ordering_key: pointer(schema, "x-ordering-key")?,
            data_subject: pointer(schema, "x-data-subject")?,
            owner: root["x-owner"].as_str().map(|owner| owner.trim().into()),
            deduplicate: flag("x-deduplicate")?,
            revision: read(root, "x-revision", "a whole number from 1", revision)?.unwrap_or(1),
            is_deprecated: flag("deprecated")? || sunset.is_some(),
            sunset,
        };
        if annotations.deduplicate
            && annotations.id.is_none()
            && schema.rules_out(&["metadata".into(), "id".into()]).is_some()
        {
            return Err(
                "x-deduplicate needs an id, but no message can have metadata.id; point at the id with x-id"
                    .into(),
            );
        }
        marks.map_or(Ok(()), |marks| annotations.check_envelope(marks))?;
        Ok(annotations)
    }

    /// Everyone gets the envelope.
    fn check_envelope(&self, marks: &Marks) -> Result<(), String> {
        let pointers =
            [("x-id", &self.id), ("x-subject", &self.subject), ("x-ordering-key", &self.ordering_key)];
        for (keyword, pointer) in pointers {
            if pointer.as_ref().is_some_and(|pointer| marks.reach(pointer.steps()).is_some()) {
                return Err(format!(
                    "{keyword} points at a property that is x-personal, but every subscriber gets its value; point at another"
                ));
            }
        }
        let copied = ["id", "source", "time"]
            .into_iter()
            .find(|key| marks.reach(&["metadata", key].map(Into::into)).is_some());
        copied.map_or(Ok(()), |key| {
            Err(format!("metadata.{key} is x-personal, but every subscriber gets it in the envelope"))
        })
    }
}

fn read<T>(
    root: &Value,
    keyword: &str,
    expected: &str,
    parse: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, String> {
    root.get(keyword).map(|value| parse(value).ok_or(format!("{keyword} must be {expected}"))).transpose()
}

/// Refuses one at which no message can have a value that serves as text.
fn pointer(schema: &Schema, keyword: &str) -> Result<Option<Pointer>, String> {
    let expected = "a JSON Pointer, such as \"/data/id\"";
    let Some(pointer) = read(schema.root(), keyword, expected, |value| Pointer::parse(value.as_str()?))?
    else {
        return Ok(None);
    };
    let written = &schema.root()[keyword];
    // What is past an index may be in an array, of which the outline knows nothing.
    let keys = pointer.steps().split(|step| step.parse::<usize>().is_ok()).next().unwrap_or_default();
    if let Some(nearest) = schema.rules_out(keys) {
        let nearest: String = nearest.iter().map(|key| format!("/{}", escape(key))).collect();
        return Err(format!("{keyword} is {written}, which no message can have; the nearest is {nearest:?}"));
    }
    let domain = schema.domain(&keys.iter().map(|key| Some(key.as_str())).collect::<Vec<_>>());
    if keys == pointer.steps() && !["string", "number", "boolean"].iter().any(|name| domain.allows(name)) {
        return Err(format!("{keyword} is {written}, which is never a string, a number or a boolean"));
    }
    Ok(Some(pointer))
}
