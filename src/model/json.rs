//! Reading a message's JSON in place, without building a tree.

use std::{borrow::Cow, collections::HashSet, fmt};

use jsonschema::json::{Array, JsonText, JsonTextDocument, Object};
pub use jsonschema::json::{JsonTextNode as Value, Node};
use serde::de::{Deserialize, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

pub type Document<'a> = JsonTextDocument<'a>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is not valid JSON: {0}")]
    Invalid(#[from] serde_json::Error),
    #[error("is nested deeper than {0} levels (limits.json_depth)")]
    TooDeep(usize),
    #[error("has a number of more than {MAX_DIGITS} digits, or with an exponent beyond ±{MAX_DIGITS}")]
    HugeNumber,
}

/// Exact arithmetic costs time in the square of a number's digits, and `1e999999999` has a billion.
const MAX_DIGITS: usize = 1000;

/// Parses text that has been through [`parse_untrusted`].
pub fn parse(text: &str) -> Result<Document<'_>, serde_json::Error> {
    JsonText::parse(text.as_bytes())
}

/// Also refuses a key given twice: the validator and a consumer could each read a different value.
pub fn parse_untrusted(text: &str, max_depth: usize) -> Result<Document<'_>, Error> {
    let written_members = scan(text.as_bytes(), max_depth)?;
    let document = parse(text)?;
    if distinct_members(document.root()) != written_members {
        serde_json::from_str::<UniqueKeys>(text)?;
    }
    Ok(document)
}

pub fn member<'a>(value: Value<'a>, key: &str) -> Option<Value<'a>> {
    members(value).find_map(|(name, member)| (name == key).then_some(member))
}

pub fn members(value: Value<'_>) -> impl Iterator<Item = (Cow<'_, str>, Value<'_>)> {
    value
        .as_object()
        .into_iter()
        .flat_map(|object| object.members())
        .map(|(name, member)| (name.into(), member))
}

pub fn elements(value: Value<'_>) -> Option<impl Iterator<Item = Value<'_>>> {
    value.as_array().map(|array| array.elements())
}

/// A string's content, or a number or boolean as written.
pub fn scalar_text(value: Value<'_>) -> Option<Cow<'_, str>> {
    value
        .as_string()
        .or_else(|| value.as_number().map(|number| number.to_string().into()))
        .or_else(|| value.as_boolean().map(|boolean| boolean.to_string().into()))
}

pub fn write_string(json: &mut String, text: &str) {
    if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        json.push_str(&serde_json::Value::from(text).to_string());
    } else {
        json.extend(["\"", text, "\""]);
    }
}

/// A JSON Pointer (RFC 6901), split once.
#[derive(Debug)]
pub struct Pointer(Vec<String>);

impl Pointer {
    pub fn parse(text: &str) -> Option<Self> {
        let steps = text.strip_prefix('/')?.split('/');
        Some(Self(steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }

    pub fn find<'a>(&self, root: Value<'a>) -> Option<Value<'a>> {
        self.0.iter().try_fold(root, |value, step| match elements(value) {
            Some(mut elements) => elements.nth(step.parse().ok()?),
            None => member(value, step),
        })
    }
}

/// Checks nesting and the size of numbers, and counts the object members as written.
fn scan(bytes: &[u8], max_depth: usize) -> Result<usize, Error> {
    let (mut at, mut depth, mut members) = (0, 0_usize, 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                    at += offset + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
            }
            b':' => members += 1,
            b'{' | b'[' if depth == max_depth => return Err(Error::TooDeep(max_depth)),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'0'..=b'9' => at += number_length(&bytes[at - 1..])? - 1,
            _ => {}
        }
    }
    Ok(members)
}

fn number_length(bytes: &[u8]) -> Result<usize, Error> {
    let digits = bytes.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    let suffix =
        bytes[digits..].iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'e' | b'E' | b'+' | b'-'));
    let (length, exponent) = suffix.fold((digits, 0_usize), |(length, exponent), byte| match byte {
        b'0'..=b'9' => (length + 1, exponent.saturating_mul(10).saturating_add(usize::from(byte - b'0'))),
        _ => (length + 1, exponent),
    });
    if digits.max(exponent) > MAX_DIGITS { Err(Error::HugeNumber) } else { Ok(length) }
}

fn distinct_members(value: Value<'_>) -> usize {
    if let Some(object) = value.as_object() {
        object.members().map(|(_, member)| 1 + distinct_members(member)).sum()
    } else {
        elements(value).map_or(0, |elements| elements.map(distinct_members).sum())
    }
}

/// Deserializing this fails at the first repeated key, with its name and position.
pub struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self, A::Error> {
        while elements.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = members.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("the key {key:?} is given twice in one object")));
            }
            members.next_value::<Self>()?;
        }
        Ok(self)
    }
}
