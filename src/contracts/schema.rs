//! The one form in which a contract is enforced, compared, recorded and shown: JSON Schema 2020-12 that needs no
//! other file, and whose references all lead to `#/$defs/<key>`. A key starts with the name of its file.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value, json};

pub const DEFINITIONS: &str = "#/$defs/";
const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";

/// Keywords whose value is a schema or a list of them.
const NESTING: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords whose value maps names to schemas.
const NAMING: [&str; 4] = ["dependencies", "dependentSchemas", "patternProperties", "properties"];
pub const UNIONS: [&str; 2] = ["anyOf", "oneOf"];
/// Keywords that look at a single value, and hold no schema.
pub const SCALAR_RULES: [&str; 12] = [
    "const",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxLength",
    "maximum",
    "minLength",
    "minimum",
    "multipleOf",
    "pattern",
    "type",
];
const OTHER_RULES: [&str; 10] = [
    "$ref",
    "dependentRequired",
    "maxContains",
    "maxItems",
    "maxProperties",
    "minContains",
    "minItems",
    "minProperties",
    "required",
    "uniqueItems",
];

pub type Keywords = Map<String, Value>;
/// Types that use the same file share its definitions.
pub type Definitions = BTreeMap<String, Arc<Value>>;

#[derive(Clone, PartialEq)]
pub struct Schema {
    pub(super) root_key: String,
    pub(super) definitions: Definitions,
}

impl Schema {
    /// Keeps only the definitions that the root leads to.
    pub(super) fn reaching(root_key: &str, all: &Definitions) -> Self {
        let (mut definitions, mut wanted) = (Definitions::new(), vec![root_key]);
        while let Some(key) = wanted.pop() {
            if let Some(definition) = all.get(key).filter(|_| !definitions.contains_key(key)) {
                definitions.insert(key.into(), definition.clone());
                wanted.extend(references(definition));
            }
        }
        Self { root_key: root_key.into(), definitions }
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(mut json: Value) -> Option<Self> {
        let root_key = key_of(&json)?.to_owned();
        let definitions = std::mem::take(json["$defs"].as_object_mut()?);
        let definitions = definitions.into_iter().map(|(key, schema)| (key, schema.into())).collect();
        Some(Self { root_key, definitions })
            .filter(|schema| schema.definitions.contains_key(&schema.root_key))
    }

    pub fn to_json(&self) -> Value {
        json!({ "$schema": DRAFT, "$ref": reference(&self.root_key), "$defs": self.definitions })
    }

    pub fn misspelt_rules(&self) -> BTreeMap<&str, &'static str> {
        self.definitions.values().flat_map(|definition| misspelt(definition)).collect()
    }

    pub fn root(&self) -> &Value {
        &self.definitions[&self.root_key]
    }

    /// Where a schema's `$ref` leads.
    pub(super) fn target(&self, schema: &Value) -> Option<&Value> {
        self.definitions.get(key_of(schema)?).map(|target| &**target)
    }

    /// A schema, and all that must hold with it through `$ref` and `allOf`.
    pub(super) fn conjuncts<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let (mut found, mut next) = (vec![schema], 0);
        while let Some(&part) = found.get(next) {
            for more in self.target(part).into_iter().chain(listed(part, "allOf")) {
                if !found.iter().any(|known| std::ptr::eq(*known, more)) {
                    found.push(more);
                }
            }
            next += 1;
        }
        found
    }

    /// A copy with a change made to every schema in it.
    pub(super) fn rewritten(&self, mut change: impl FnMut(&mut Keywords)) -> Self {
        let rewrite = |(key, definition): (&String, &Arc<Value>)| {
            let mut definition = Value::clone(definition);
            for_each_schema(&mut definition, &mut change);
            (key.clone(), definition.into())
        };
        Self::reaching(&self.root_key, &self.definitions.iter().map(rewrite).collect())
    }
}

pub fn reference(key: &str) -> String {
    format!("{DEFINITIONS}{key}")
}

pub fn key_of(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix(DEFINITIONS)
}

/// The name of the file that a definition came from.
pub fn file_of(key: &str) -> &str {
    key.split(':').next().unwrap_or(key)
}

fn rules() -> impl Iterator<Item = &'static str> {
    NESTING.into_iter().chain(NAMING).chain(SCALAR_RULES).chain(OTHER_RULES)
}

/// Whether a keyword has a say in what is valid.
pub fn is_rule(keyword: &str) -> bool {
    rules().any(|rule| rule == keyword)
}

/// The name that a keyword would be, but for its letter case, hyphens and underscores.
pub fn meant<'a>(keyword: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let written = plain(keyword);
    names.into_iter().find(|name| *name != keyword && plain(name) == written)
}

/// Keywords that look like rules but that every validator ignores, each with what it would be.
fn misspelt(schema: &Value) -> Vec<(&str, &'static str)> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        found.extend(meant(keyword, rules()).map(|rule| (keyword.as_str(), rule)));
        found.extend(inside(keyword, value).into_iter().flat_map(|(_, inner)| misspelt(inner)));
    }
    found
}

pub fn listed<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema[keyword].as_array().into_iter().flatten()
}

pub fn named<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
    schema[keyword].as_object().into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    listed(schema, "required").filter_map(Value::as_str)
}

/// The schemas in a keyword's value, each with its name or index there, if it has one.
pub fn inside<'a>(keyword: &str, value: &'a Value) -> Vec<(Option<String>, &'a Value)> {
    match value {
        Value::Object(named) if NAMING.contains(&keyword) => {
            named.iter().map(|(name, schema)| (Some(name.clone()), schema)).collect()
        }
        _ if !NESTING.contains(&keyword) => Vec::new(),
        Value::Array(listed) => (0..).map(|index: usize| Some(index.to_string())).zip(listed).collect(),
        schema => vec![(None, schema)],
    }
}

/// The same schemas in the same order, to be changed.
pub fn inside_mut<'a>(keyword: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    match (NAMING.contains(&keyword), NESTING.contains(&keyword), value) {
        (true, _, Value::Object(named)) => named.values_mut().collect(),
        (_, true, Value::Array(listed)) => listed.iter_mut().collect(),
        (_, true, schema) => vec![schema],
        _ => Vec::new(),
    }
}

/// Calls `visit` on a schema and on every schema inside it, but not on data such as examples.
pub fn for_each_schema(schema: &mut Value, visit: &mut impl FnMut(&mut Keywords)) {
    let Value::Object(keywords) = schema else { return };
    visit(keywords);
    for (keyword, value) in keywords {
        inside_mut(keyword, value).into_iter().for_each(|schema| for_each_schema(schema, visit));
    }
}

/// The keys that a schema, and those inside it, refer to.
pub fn references(schema: &Value) -> Vec<&str> {
    let keywords = schema.as_object().into_iter().flatten();
    let below = keywords
        .flat_map(|(keyword, value)| inside(keyword, value))
        .flat_map(|(_, schema)| references(schema));
    key_of(schema).into_iter().chain(below).collect()
}

/// Makes one more schema hold.
pub fn conjoin(keywords: &mut Keywords, schema: Value) {
    if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
        all.push(schema);
    }
}

/// A key as a step of a JSON Pointer.
pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
