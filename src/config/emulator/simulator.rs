//! AzureEventGridSimulator's file, in all its generations.

use serde_json::{Map, Value, json};

use super::Node;

const ENTITY_KEYS: [&str; 4] = ["queue", "topic", "queueName", "eventHubName"];
const KINDS: [&str; 4] = ["http", "serviceBus", "storageQueue", "eventHub"];

pub fn settings(root: &Node<'_>) -> Result<Value, String> {
    if !root.get("topics").exists() {
        return Err("has neither topics nor Services, so it is not an emulator's file; Postern's own settings are TOML".into());
    }
    let topics = root.get("topics").items().map(|node| Ok((node.get("name").required()?, topic(&node)?)));
    let limits = root.get("eventValidationLimits");
    Ok(json!({
        "topics": named(topics, "topics")?,
        "dashboard": {
            "enabled": root.get("dashboardEnabled").flag(true)?,
            "port": root.get("dashboardPort").number()?,
        },
        "push": {
            "accept_any_certificate": root.get("dangerousAcceptAnyServerCertificateValidator").flag(false)?,
        },
        "limits": {
            "event_bytes": limits.get("maximumEventSizeInBytes").number()?,
            "events_bytes": limits.get("maximumOverallMessageSizeInBytes").number()?,
        },
    }))
}

fn named(
    entries: impl Iterator<Item = Result<(String, Value), String>>,
    path: &str,
) -> Result<Map<String, Value>, String> {
    let mut named = Map::new();
    for entry in entries {
        let (name, value) = entry?;
        if named.keys().any(|other| other.eq_ignore_ascii_case(&name)) {
            return Err(format!("{path}: two are named {name}; rename one"));
        }
        named.insert(name, value);
    }
    Ok(named)
}

fn topic(node: &Node<'_>) -> Result<Value, String> {
    let key = node.get("key").text();
    let subscribers = node.get("subscribers");
    let of_kind = |kind| subscribers.get(kind).items().map(move |subscriber| (kind, subscriber));
    let listed: Vec<_> = if subscribers.is_list() {
        subscribers.items().map(|each| ("http", each)).collect()
    } else {
        KINDS.into_iter().flat_map(of_kind).collect()
    };
    let subscriptions = listed.iter().map(|(kind, subscriber)| {
        Ok((subscriber.get("name").required()?, subscription(kind, subscriber, node)?))
    });
    Ok(json!({
        "anonymous": key.is_none(),
        "key": key,
        "port": node.get("port").number()?.or(node.get("httpsPort").number()?),
        "https": true,
        "disabled": node.get("disabled").flag(false)?,
        "input_schema": schema(&node.get("inputSchema"))?,
        "output_schema": schema(&node.get("outputSchema"))?,
        "subscriptions": named(subscriptions, &subscribers.path)?,
    }))
}

fn schema(node: &Node<'_>) -> Result<Option<&'static str>, String> {
    match node.text().map(|name| name.to_lowercase()).as_deref() {
        None => Ok(None),
        Some("eventgridschema") => Ok(Some("event_grid")),
        Some("cloudeventv1_0" | "cloudeventschemav1_0") => Ok(Some("cloud_events")),
        Some(_) => Err(format!("{}: must be EventGridSchema or CloudEventV1_0", node.path)),
    }
}

fn subscription(kind: &str, node: &Node<'_>, topic: &Node<'_>) -> Result<Value, String> {
    let text = |key: &str| node.get(key).text();
    let mut push = match kind {
        "http" => {
            json!({
                "url": node.get("endpoint").required()?,
                "skip_validation": node.get("disableValidation").flag(false)?,
            })
        }
        _ => json!({
            "handler": kind,
            "connection_string": connection_string(kind, node, topic)?,
            "entity": ENTITY_KEYS.into_iter().find_map(text),
            "headers": node.get("properties").children().into_iter().map(|(name, property)| (name, self::property(&property))).collect::<Map<_,
            _>>(),
        }),
    };
    push["format"] = json!(schema(&node.get("deliverySchema"))?);
    push["timeout_seconds"] = json!(60);
    let retries = node.get("retryPolicy");
    let dead_letter = node.get("deadLetter");
    let folder = dead_letter.get("folderPath").text().unwrap_or_else(|| "./dead-letters".into());
    push["dead_letter_folder"] =
        json!((dead_letter.exists() && dead_letter.get("enabled").flag(true)?).then_some(folder));
    let attempts = retries.get("maxDeliveryAttempts").number()?.unwrap_or(30);
    Ok(json!({
        "push": push,
        "paused": node.get("disabled").flag(false)?,
        "filter": filter(&node.get("filter"))?,
        "max_delivery_count": if retries.get("enabled").flag(true)? { attempts } else { 1 },
        "time_to_live_seconds": retries.get("eventTimeToLiveInMinutes").number()?.unwrap_or(1440).saturating_mul(60),
    }))
}

/// The subscriber's own credentials come first, then its topic's.
fn connection_string(kind: &str, node: &Node<'_>, topic: &Node<'_>) -> Result<String, String> {
    let from = |node: &Node<'_>, prefix: &str| {
        let [whole, namespace, key_name, key] =
            ["ConnectionString", "Namespace", "SharedAccessKeyName", "SharedAccessKey"]
                .map(|key| node.get(&format!("{prefix}{key}")).text());
        whole.or_else(|| {
            Some(format!(
                "Endpoint=sb://{}.servicebus.windows.net/;SharedAccessKeyName={};SharedAccessKey={}",
                namespace?, key_name?, key?
            ))
        })
    };
    from(node, "")
        .or(from(topic, kind))
        .ok_or_else(|| format!("{}.connectionString: is missing; add it here or on the topic", node.path))
}

fn property(node: &Node<'_>) -> Value {
    let value = node.get("value").text().unwrap_or_default();
    if node.get("type").text().is_some_and(|kind| kind.eq_ignore_ascii_case("dynamic")) {
        json!({ "from": value })
    } else {
        json!(value)
    }
}

fn filter(node: &Node<'_>) -> Result<Value, String> {
    if !node.exists() {
        return Ok(Value::Null);
    }
    let advanced = node.get("advancedFilters").items().map(|each| {
        let operator = each.get("operatorType").required()?;
        // .NET binds numbers and booleans from text as well.
        let typed =
            |value: Value| match value.as_str().filter(|_| !operator.to_lowercase().starts_with("string")) {
                Some(text) => serde_json::from_str(&text.to_lowercase()).unwrap_or(value),
                None => value,
            };
        let values = each
            .get("values")
            .raw()
            .as_array()
            .map(|values| values.iter().cloned().map(typed).collect::<Value>());
        Ok(json!({
            "operator_type": operator,
            "key": each.get("key").required()?,
            "value": typed(each.get("value").raw()),
            "values": values,
        }))
    });
    Ok(json!({
        "included_event_types": node.get("includedEventTypes").raw(),
        "subject_begins_with": node.get("subjectBeginsWith").text(),
        "subject_ends_with": node.get("subjectEndsWith").text(),
        "is_subject_case_sensitive": node.get("isSubjectCaseSensitive").flag(false)?,
        "enable_advanced_filtering_on_arrays": node.get("enableAdvancedFilteringOnArrays").flag(false)?,
        "advanced_filters": advanced.collect::<Result<Vec<_>, String>>()?,
    }))
}
