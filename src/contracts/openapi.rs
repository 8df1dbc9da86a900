//! Turns the API's generic description into one typed operation per message type and call.
//! It works on JSON, because utoipa's own schema type cannot hold all of JSON Schema.

use std::collections::{BTreeMap, BTreeSet};

use heck::ToUpperCamelCase;
use serde_json::{Map, Value, json};

use super::{Audience, Contracts, rewrite::COMPONENTS};

/// The schema that stands for "this type's message" in the generic description.
const PLACEHOLDER: &str = "Message";
const TYPE_PARAMETER: &str = "{type}";

pub fn specialize(mut document: Value, contracts: &Contracts, audience: Audience<'_>) -> Value {
    let mut paths = take_object(&mut document["paths"]);
    let mut schemas = take_object(&mut document["components"]["schemas"]);
    let generic_paths = split_off(&mut paths, |path, _| path.contains(TYPE_PARAMETER));
    let generic_schemas = generic_schemas(&mut schemas);
    let names = component_names(contracts, &schemas, &generic_schemas);

    let (mut wanted, mut tags) = (Vec::new(), Vec::new());
    for message_type in contracts.types().map(|message_type| &*message_type.name) {
        let name = &names[message_type];
        let mut typed_paths = Map::new();
        for (path, item) in &generic_paths {
            let mut item = take_object(&mut rename(item, &generic_schemas, name));
            item.retain(|_, operation| {
                audience(
                    message_type,
                    operation["operationId"].as_str().is_some_and(|id| id.starts_with("publish")),
                )
            });
            for operation in item.values_mut() {
                specialize_operation(operation, message_type, name);
            }
            if !item.is_empty() {
                typed_paths.insert(path.replace(TYPE_PARAMETER, message_type), item.into());
            }
        }
        if !typed_paths.is_empty() {
            paths.append(&mut typed_paths);
            let typed = generic_schemas.iter().filter(|(generic, _)| *generic != PLACEHOLDER);
            schemas.extend(typed.map(|(generic, schema)| {
                (format!("{name}{generic}"), rename(schema, &generic_schemas, name))
            }));
            let description = contracts.description(message_type);
            tags.push(json!({ "name": message_type, "description": description }));
            wanted.push(message_type.to_owned());
        }
    }
    schemas.extend(contracts.components(wanted, &names, COMPONENTS));
    document["paths"] = paths.into();
    document["components"]["schemas"] = schemas.into();
    document["tags"] = tags.into();
    document
}

fn specialize_operation(operation: &mut Value, message_type: &str, name: &str) {
    operation["operationId"] =
        format!("{}{name}", operation["operationId"].as_str().unwrap_or_default()).into();
    operation["tags"] = json!([message_type]);
    if let Some(parameters) = operation.get_mut("parameters").and_then(Value::as_array_mut) {
        parameters.retain(|parameter| parameter["in"] != "path");
    }
}

/// Removes the placeholder and the schemas that contain it, which every type needs its own copy of.
fn generic_schemas(schemas: &mut Map<String, Value>) -> Map<String, Value> {
    let mut generic = split_off(schemas, |name, _| name == PLACEHOLDER);
    loop {
        let mut more = split_off(schemas, |_, schema| {
            generic.keys().any(|name| schema.to_string().contains(&quoted_reference(name)))
        });
        if more.is_empty() {
            return generic;
        }
        generic.append(&mut more);
    }
}

fn rename(value: &Value, generic: &Map<String, Value>, name: &str) -> Value {
    let text = generic.keys().fold(value.to_string(), |text, generic| {
        let typed = if generic == PLACEHOLDER { name.to_owned() } else { format!("{name}{generic}") };
        text.replace(&quoted_reference(generic), &quoted_reference(&typed))
    });
    serde_json::from_str(&text).expect("renaming keeps it JSON")
}

/// `invoice.booked.v1` becomes `InvoiceBookedV1`, with a number added if that is taken.
pub(super) fn component_names<'a>(
    contracts: &'a Contracts,
    fixed: &Map<String, Value>,
    generic: &Map<String, Value>,
) -> BTreeMap<&'a str, String> {
    let mut taken: BTreeSet<String> = fixed.keys().chain(generic.keys()).cloned().collect();
    let mut names = BTreeMap::new();
    for file in contracts.schemas.keys() {
        let plain = file.to_upper_camel_case();
        let mut candidates =
            std::iter::once(plain.clone()).chain((2..).map(|number| format!("{plain}_{number}")));
        let name = candidates.find(|name| !taken.contains(name)).unwrap_or_default();
        taken.extend(generic.keys().map(|generic| format!("{name}{generic}")).chain([name.clone()]));
        names.insert(&**file, name);
    }
    names
}

fn quoted_reference(name: &str) -> String {
    format!("\"{COMPONENTS}{name}\"")
}

fn take_object(value: &mut Value) -> Map<String, Value> {
    value.as_object_mut().map(std::mem::take).unwrap_or_default()
}

fn split_off(map: &mut Map<String, Value>, wanted: impl Fn(&str, &Value) -> bool) -> Map<String, Value> {
    let (taken, kept) = std::mem::take(map).into_iter().partition(|(key, value)| wanted(key, value));
    *map = kept;
    taken
}
