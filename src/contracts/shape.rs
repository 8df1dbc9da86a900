//! A schema cut down to a plain tree, for readers that know no references or combinations:
//! Logic Apps' designer, and the dashboard's table of properties. It only ever allows more.

use serde_json::{Map, Value, json};

use super::Contracts;

/// Logic Apps takes at most 512 schemas in one object.
const MAX_SCHEMAS: usize = 500;
const KEPT: [&str; 10] = [
    "description",
    "format",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

struct Flattener<'a> {
    contracts: &'a Contracts,
    inside: Vec<&'a Value>,
    schemas_left: usize,
}

impl Contracts {
    /// Valid as an OpenAPI 2.0 schema.
    pub fn shape(&self, message_type: &str) -> Value {
        let schema = self.schemas.get(message_type).unwrap_or(&Value::Null);
        Flattener { contracts: self, inside: Vec::new(), schemas_left: MAX_SCHEMAS }
            .flatten(message_type, schema)
            .into()
    }
}

impl<'a> Flattener<'a> {
    fn flatten(&mut self, file: &'a str, schema: &'a Value) -> Map<String, Value> {
        let mut flat = Map::new();
        if self.schemas_left == 0 || self.inside.iter().any(|outer| std::ptr::eq(*outer, schema)) {
            return flat;
        }
        self.schemas_left -= 1;
        self.inside.push(schema);
        let referenced = schema["$ref"].as_str().and_then(|reference| self.contracts.follow(file, reference));
        for (file, part) in referenced
            .into_iter()
            .chain(schema["allOf"].as_array().into_iter().flatten().map(|part| (file, part)))
        {
            merge(&mut flat, self.flatten(file, part));
        }
        let own = self.own(file, schema);
        merge(&mut flat, own);
        self.inside.pop();
        flat
    }

    fn own(&mut self, file: &'a str, schema: &'a Value) -> Map<String, Value> {
        let mut own: Map<_, _> = KEPT
            .into_iter()
            .filter_map(|keyword| Some((keyword.into(), schema.get(keyword)?.clone())))
            .collect();
        own.extend(schema.get("const").map(|only| ("enum".into(), json!([only]))));
        // A null in a typed field fails a run, so a field that may be null gets no type.
        own.extend(
            schema["type"].as_str().filter(|name| *name != "null").map(|name| ("type".into(), name.into())),
        );
        own.extend(
            schema
                .get("required")
                .filter(|keys| keys.get(0).is_some())
                .map(|keys| ("required".into(), keys.clone())),
        );
        if schema["type"] == "array" {
            own.insert("items".into(), self.flatten(file, &schema["items"]).into());
        }
        if let Some(properties) = schema["properties"].as_object() {
            let properties = properties
                .iter()
                .map(|(key, property)| (key.clone(), Value::from(self.flatten(file, property))));
            own.insert("properties".into(), properties.collect());
        }
        own
    }
}

fn merge(flat: &mut Map<String, Value>, more: Map<String, Value>) {
    for (keyword, value) in more {
        match (flat.get_mut(&keyword), value) {
            (Some(Value::Object(known)), Value::Object(more)) if keyword == "properties" => {
                known.extend(more)
            }
            (Some(Value::Array(known)), Value::Array(more)) if keyword == "required" => {
                known.extend(more.into_iter().filter(|key| !known.contains(key)).collect::<Vec<_>>())
            }
            (_, value) => _ = flat.insert(keyword, value),
        }
    }
}
