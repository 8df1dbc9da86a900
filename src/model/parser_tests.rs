//! The hand-written scanners, against serde_json as the judge.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    Message, Name, Position, Run, Timestamp,
    event::Event,
    filter::Filter,
    json::{Scanned, indented, unescaped},
};

const AWKWARD: &str = r#"[a"\\,:{}\[\] \n\x00é🦀]{0,12}"#;

pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        AWKWARD.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        let members =
            proptest::collection::btree_map(AWKWARD, inner.clone(), 0..4).prop_map(Value::from_iter);
        prop_oneof![proptest::collection::vec(inner, 0..4).prop_map(Value::from), members]
    })
}

/// Removes one character and puts another in its place.
pub fn mangled(text: &str, at: proptest::sample::Index, replacement: &str) -> String {
    let at = at.index(text.chars().count());
    text.chars().take(at).chain(replacement.chars()).chain(text.chars().skip(at + 1)).collect()
}

/// An event as it would be received after being published as `text`.
fn round_trip(text: &str) -> Option<String> {
    let event = Event::parse(Scanned::whole(text, 100).ok()?, None, "topic").ok()?;
    event.data.map(Scanned::parse).transpose().ok()?;
    let data = event.data.map_or("", |data| data.text);
    let message = Message { id: &event.id, attributes: event.attributes.json(), data, ..Message::default() };
    let run = Run::new(
        Position(1),
        Timestamp(0),
        Name::trusted(&event.event_type),
        Arc::new([message].into_iter().collect()),
    );
    Some(Arc::new(run).at(Position(1)).envelope())
}

fn cloud_event(data: Value, text: &str) -> Value {
    json!({
        "specversion": "1.0",
        "id": format!("i{text}"),
        "source": "/s",
        "type": format!("t{text}"),
        "datacontenttype": text,
        "ext1": text,
        "n": 5,
        "data": data,
    })
}

proptest! {
    #![proptest_config(super::seeded(512))]

    #[test]
    fn a_batch_splits_as_serde_reads_it(elements in proptest::collection::vec(any_json(), 0..4), at: proptest::sample::Index, replacement in AWKWARD) {
        let whole = format!("{:#}", Value::from(elements));
        for text in [mangled(&whole, at, &replacement), whole] {
            let parsed = Scanned::elements(&text, 100, 100).and_then(|parts| parts.into_iter().map(|part| part.parse().map(|_| part.text)).collect::<Result<Vec<_>, _>>());
            let ours = parsed.ok().map(|parts| parts.into_iter().map(|part| serde_json::from_str::<Value>(part).unwrap()).collect::<Vec<_>>());
            let is_unambiguous = serde_json::from_str::<super::json::UniqueKeys>(&text).is_ok();
            prop_assert_eq!(ours, serde_json::from_str(&text).ok().filter(|_| is_unambiguous));
        }
    }

    #[test]
    fn indenting_and_unescaping_agree_with_serde(value in any_json(), text in AWKWARD, at: proptest::sample::Index) {
        prop_assert_eq!(indented(&value.to_string()), format!("{value:#}"));
        let coded = String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
        prop_assert_eq!(unescaped(&json!(text).to_string()), format!("\"{text}\""));
        prop_assert_eq!(unescaped(&coded), &*text);
        let damaged = mangled(&format!("{coded}.."), at, &text);
        prop_assert!(unescaped(&damaged).contains('.'));
    }

    #[test]
    fn a_cloud_event_comes_back_equal(data in any_json(), text in AWKWARD) {
        let event = cloud_event(data, &text);
        prop_assert_eq!(serde_json::from_str::<Value>(&round_trip(&format!("{event:#}")).unwrap()).unwrap(), event);
    }

    #[test]
    fn an_attribute_is_found_as_it_was_added(first in AWKWARD, second in AWKWARD, number: i32) {
        let mut attributes = super::Attributes::default();
        attributes.add("a", &first);
        attributes.add_json("n", &number.to_string());
        attributes.add("aa", &second);
        let message = Message { attributes: attributes.json(), ..Message::default() };
        prop_assert_eq!(["a", "n", "aa", "b"].map(|name| message.attribute(name)), [Some(first), Some(number.to_string()), Some(second), None]);
    }

    #[test]
    fn a_mangled_event_is_refused_or_is_json(data in any_json(), at: proptest::sample::Index, replacement in AWKWARD) {
        let text = mangled(&cloud_event(data, "x").to_string(), at, &replacement);
        if let Some(received) = round_trip(&text) {
            prop_assert!(serde_json::from_str::<Value>(&text).is_ok() && serde_json::from_str::<Value>(&received).is_ok(), "{}", received);
        }
    }

    #[test]
    fn a_filter_is_refused_or_opposes_its_negation(operands in proptest::collection::vec(any_json(), 0..3), data in any_json(), numbers: bool, in_arrays: bool) {
        let filter = |not: &str| {
            let operator = format!("{}{not}In", if numbers { "Number" } else { "String" });
            let condition = json!({ "operatorType": operator, "key": "data.v", "values": operands });
            serde_json::from_value::<Filter>(json!({
                "advancedFilters": [condition],
                "enableAdvancedFilteringOnArrays": in_arrays,
            })).ok()
        };
        let passes = |filter: &Filter, value: &Value| {
            let data = &json!({ "v": value }).to_string();
            filter.matches("t", Message { data, attributes: "{}", id: "1", ..Message::default() })
        };
        let is_valid = !operands.is_empty() && operands.iter().all(|each| if numbers { each.is_number() } else { each.as_str().is_some_and(|text| !text.contains('\0')) });
        prop_assert_eq!(filter("").is_some(), is_valid);
        if let Some((is_in, is_not_in)) = filter("").zip(filter("Not")) {
            prop_assert!(passes(&is_in, &operands[0]));
            prop_assert_ne!(passes(&is_in, &data), passes(&is_not_in, &data));
        }
    }
}
