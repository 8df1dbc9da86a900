//! Whether a change to a schema breaks anyone. Publishers break if a message that was valid no longer
//! is; subscribers, if they could now get one that they were promised they would not. Subscribers are
//! expected to ignore properties that they do not know.

use std::{cmp::Ordering, collections::BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::Contracts;
use crate::model::{Name, json::compare_numbers};

const ANNOTATIONS: [&str; 14] = [
    "$comment",
    "$defs",
    "$schema",
    "components",
    "default",
    "definitions",
    "deprecated",
    "description",
    "example",
    "examples",
    "externalDocs",
    "readOnly",
    "title",
    "writeOnly",
];
const ALL_TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
static ANYTHING: Value = Value::Bool(true);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Breaks {
    Publishers,
    Subscribers,
    Both,
    CannotTell,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub message_type: Name,
    /// Where in the message.
    pub path: String,
    pub breaks: Breaks,
    pub reason: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verdict = match self.breaks {
            Breaks::Publishers => "breaks publishers",
            Breaks::Subscribers => "breaks subscribers",
            Breaks::Both => "breaks publishers and subscribers",
            Breaks::CannotTell => "cannot tell whom it breaks",
        };
        write!(
            formatter,
            "{} at {}: {} ({verdict})",
            self.message_type,
            if self.path.is_empty() { "/" } else { &self.path },
            self.reason
        )
    }
}

/// A schema, and the file that its references start from.
type Place<'a> = (&'a str, &'a Value);

struct Comparison<'a> {
    sides: [&'a Contracts; 2],
    message_type: &'a Name,
    /// Inside `oneOf`, `not` and the like, where even a compatible change can turn a match around.
    is_strict: bool,
    visited: BTreeSet<[*const Value; 2]>,
    findings: Vec<Finding>,
}

impl Contracts {
    /// Nothing if `new` is compatible.
    pub fn changes_to(&self, new: &Self) -> Vec<Finding> {
        let compare = |name| {
            let mut comparison = Comparison {
                sides: [self, new],
                message_type: name,
                is_strict: false,
                visited: BTreeSet::new(),
                findings: Vec::new(),
            };
            match new.get(name) {
                Some(_) => comparison.schemas("", [self, new].map(|side| (&**name, &side.schemas[name]))),
                None => comparison.note("", Breaks::Both, "the type was removed".into()),
            }
            comparison.findings
        };
        self.types.keys().flat_map(compare).collect()
    }
}

impl<'a> Comparison<'a> {
    fn note(&mut self, path: &str, breaks: Breaks, reason: String) {
        self.findings.push(Finding {
            message_type: self.message_type.clone(),
            path: path.into(),
            breaks,
            reason,
        });
    }

    fn schemas(&mut self, path: &str, places: [Place<'a>; 2]) {
        let places = [0, 1].map(|side| self.through_references(side, places[side]));
        let [old, new] = places.map(|(_, schema)| schema);
        if !self.visited.insert([old, new]) {
            return;
        }
        match (*old == false, *new == false) {
            (false, true) => return self.note(path, Breaks::Publishers, "it is no longer allowed".into()),
            (true, false) if self.is_strict || !path.ends_with("/*") => {
                return self.note(path, Breaks::Subscribers, "it is now allowed".into());
            }
            (true, _) => return,
            _ => {}
        }
        self.sets(path, "type", [old, new].map(types));
        self.sets(path, "set of values", [old, new].map(values));
        let keywords: BTreeSet<_> = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(keyword, _)| keyword.as_str())
            .collect();
        for keyword in keywords.into_iter().filter(|keyword| !is_annotation(keyword)) {
            self.keyword(path, keyword, places);
        }
    }

    fn keyword(&mut self, path: &str, keyword: &str, places: [Place<'a>; 2]) {
        let [old, new] = places.map(|(_, schema)| schema.get(keyword));
        let inner = places.map(|(file, schema)| (file, schema.get(keyword).unwrap_or(&ANYTHING)));
        let lengths = [old, new].map(|parts| parts.and_then(Value::as_array).map(Vec::len));
        match keyword {
            "type" | "enum" | "const" => {}
            "required" => self.required(path, places),
            "properties" => self.properties(path, places),
            "additionalProperties" => self.schemas(&format!("{path}/*"), inner),
            "items" if lengths == [None; 2] => self.schemas(&format!("{path}/[]"), inner),
            "allOf" | "anyOf" | "prefixItems" if lengths[0] == lengths[1] => {
                for index in 0..lengths[0].unwrap_or(0) {
                    self.schemas(path, inner.map(|(file, parts)| (file, &parts[index])));
                }
            }
            "$ref" => {
                match [0, 1].map(|side| self.sides[side].follow(inner[side].0, inner[side].1.as_str()?)) {
                    [Some(old), Some(new)] => self.schemas(path, [old, new]),
                    _ if old == new => {}
                    _ => self.note(path, Breaks::CannotTell, "a $ref changed".into()),
                }
            }
            _ if is_limit(keyword) => self.limit(path, keyword, old, new),
            _ if self.is_same(keyword, inner) && old.is_some() == new.is_some() => {}
            _ => self.note(path, Breaks::CannotTell, format!("{keyword} changed")),
        }
    }

    /// Compares through references, since a shared file may have changed under an unchanged keyword.
    fn is_same(&self, keyword: &str, [(old_file, old), (new_file, new)]: [Place<'a>; 2]) -> bool {
        let mut strict =
            Comparison { is_strict: true, visited: self.visited.clone(), findings: Vec::new(), ..*self };
        let pairs: Vec<_> = match (old, new) {
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => old.iter().zip(new).collect(),
            (Value::Object(old), Value::Object(new))
                if keyword == "patternProperties" || keyword.starts_with("dependen") =>
            {
                if !old.keys().eq(new.keys()) {
                    return false;
                }
                old.values().zip(new.values()).collect()
            }
            _ => vec![(old, new)],
        };
        pairs.into_iter().all(|(old, new)| {
            strict.schemas("", [(old_file, old), (new_file, new)]);
            strict.findings.is_empty() && (old.is_object() && new.is_object() || old == new)
        })
    }

    fn required(&mut self, path: &str, places: [Place<'a>; 2]) {
        let [old, new] = places.map(|(_, schema)| {
            schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .collect::<BTreeSet<_>>()
        });
        for key in new.difference(&old) {
            self.note(&format!("{path}/{key}"), Breaks::Publishers, "it is now required".into());
        }
        let is_removed = |key: &str| {
            places[0].1["properties"].get(key).is_some() && places[1].1["properties"].get(key).is_none()
        };
        for key in old.difference(&new).filter(|key| !is_removed(key)) {
            self.note(&format!("{path}/{key}"), Breaks::Subscribers, "it is no longer required".into());
        }
    }

    fn properties(&mut self, path: &str, [(old_file, old), (new_file, new)]: [Place<'a>; 2]) {
        let keys: BTreeSet<_> = [old, new]
            .into_iter()
            .filter_map(|schema| schema["properties"].as_object())
            .flat_map(|properties| properties.keys())
            .collect();
        for key in keys {
            let path = format!("{path}/{key}");
            match (old["properties"].get(key), new["properties"].get(key)) {
                (Some(old), Some(new)) => self.schemas(&path, [(old_file, old), (new_file, new)]),
                (None, _) if !self.is_strict => {}
                (None, _) => self.note(&path, Breaks::CannotTell, "it was added".into()),
                _ => self.note(
                    &path,
                    if new["additionalProperties"] == false { Breaks::Both } else { Breaks::Subscribers },
                    "it was removed".into(),
                ),
            }
        }
    }

    /// `None` stands for everything.
    fn sets(&mut self, path: &str, what: &str, [old, new]: [Option<BTreeSet<String>>; 2]) {
        let covers = |outer: &Option<BTreeSet<String>>, inner: &Option<BTreeSet<String>>| {
            outer.as_ref().is_none_or(|outer| inner.as_ref().is_some_and(|inner| inner.is_subset(outer)))
        };
        let breaks = match (covers(&new, &old), covers(&old, &new)) {
            (true, true) => return,
            (true, false) => Breaks::Subscribers,
            (false, true) => Breaks::Publishers,
            (false, false) => Breaks::Both,
        };
        let [old, new] = [old, new].map(|set| {
            set.map_or("anything".into(), |set| {
                set.iter()
                    .filter(|each| *each != "integer" || !set.contains("number"))
                    .cloned()
                    .collect::<Vec<_>>()
                    .join(" or ")
            })
        });
        self.note(path, breaks, format!("its {what} changed from {old} to {new}"));
    }

    fn limit(&mut self, path: &str, keyword: &str, old: Option<&Value>, new: Option<&Value>) {
        let [old, new] = [old, new].map(|limit| limit.filter(|limit| **limit != false));
        let is_bound = keyword.to_lowercase().contains("min") || keyword.to_lowercase().contains("max");
        let (breaks, change) = match (old, new) {
            _ if old == new => return,
            (None, Some(new)) => (Breaks::Publishers, format!("{new} was added")),
            (Some(old), None) => (Breaks::Subscribers, format!("{old} was removed")),
            (Some(Value::Number(old)), Some(Value::Number(new))) if is_bound => {
                match compare_numbers(new, old) {
                    Ordering::Equal => return,
                    order if order.is_gt() == keyword.to_lowercase().contains("min") => {
                        (Breaks::Publishers, format!("changed from {old} to {new}"))
                    }
                    _ => (Breaks::Subscribers, format!("changed from {old} to {new}")),
                }
            }
            _ => (Breaks::CannotTell, "changed".into()),
        };
        self.note(path, breaks, format!("{keyword} {change}"));
    }

    /// Steps over schemas that only refer to another, so that moving a definition is no change.
    fn through_references(&self, side: usize, place: Place<'a>) -> Place<'a> {
        let next = |(file, schema): &Place<'a>| {
            let is_only_a_reference =
                schema.as_object()?.keys().all(|keyword| keyword == "$ref" || is_annotation(keyword));
            self.sides[side].follow(file, schema["$ref"].as_str().filter(|_| is_only_a_reference)?)
        };
        std::iter::successors(Some(place), next).take(32).last().unwrap_or(place)
    }
}

fn is_annotation(keyword: &str) -> bool {
    keyword.starts_with("x-") || ANNOTATIONS.contains(&keyword)
}

fn is_limit(keyword: &str) -> bool {
    ["min", "max", "exclusiveM"].iter().any(|prefix| keyword.starts_with(prefix))
        || ["pattern", "format", "multipleOf", "uniqueItems"].contains(&keyword)
}

fn types(schema: &Value) -> Option<BTreeSet<String>> {
    let named = schema.get("type")?;
    let has =
        |name: &str| *named == name || named.as_array().is_some_and(|names| names.contains(&name.into()));
    Some(
        ALL_TYPES
            .into_iter()
            .filter(|name| has(name) || *name == "integer" && has("number"))
            .map(Into::into)
            .collect(),
    )
}

fn values(schema: &Value) -> Option<BTreeSet<String>> {
    let allowed =
        schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))?;
    Some(allowed.iter().map(Value::to_string).collect())
}
