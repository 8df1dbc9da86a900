//! Reading a message's JSON in place, without building a tree.

use std::{borrow::Cow, cmp::Ordering, collections::HashSet, fmt};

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
    #[error("is not a JSON array")]
    NotAnArray,
    #[error("is not a JSON object")]
    NotAnObject,
    #[error("has more than {MAX_MEMBERS} attributes")]
    TooManyMembers,
    #[error("has more than {0} messages (limits.batch_messages)")]
    TooMany(usize),
}

/// Exact arithmetic costs time in the square of a number's digits, and `1e999999999` has a billion.
const MAX_DIGITS: usize = 1000;
const MAX_MEMBERS: usize = 100;
const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Parses text that has been through [`Scanned::parse`].
pub fn parse(text: &str) -> Result<Document<'_>, serde_json::Error> {
    JsonText::parse(text.as_bytes())
}

/// A caller's JSON value, within the limits on nesting and numbers but not yet parsed.
#[derive(Clone, Copy)]
pub struct Scanned<'a> {
    pub text: &'a str,
    written_members: usize,
}

impl<'a> Scanned<'a> {
    pub fn whole(text: &'a str, max_depth: usize) -> Result<Self, Error> {
        Ok(Self { text, written_members: scan(text.as_bytes(), max_depth)?.1 })
    }

    /// The elements of an array, as written.
    pub fn elements(text: &'a str, max_depth: usize, most: usize) -> Result<Vec<Self>, Error> {
        Self::split(text, ['[', ']'], max_depth, most).unwrap_or(Err(Error::NotAnArray))
    }

    /// What lies between the commas inside a pair of brackets. `None` without those brackets.
    fn split(
        text: &'a str,
        [open, close]: [char; 2],
        max_depth: usize,
        most: usize,
    ) -> Option<Result<Vec<Self>, Error>> {
        let inside = text.trim_matches(SPACE).strip_prefix(open)?.strip_suffix(close)?.trim_matches(SPACE);
        Some(Self::between_commas(Some(inside).filter(|inside| !inside.is_empty()), max_depth, most))
    }

    fn between_commas(mut rest: Option<&'a str>, max_depth: usize, most: usize) -> Result<Vec<Self>, Error> {
        let mut elements = Vec::new();
        while let Some(text) = rest {
            if elements.len() == most {
                return Err(Error::TooMany(most));
            }
            let (length, written_members) = scan(text.as_bytes(), max_depth)?;
            elements.push(Self { text: text[..length].trim_matches(SPACE), written_members });
            rest = text.get(length + 1..);
        }
        Ok(elements)
    }

    /// The members of an object, with their values as written and not yet parsed.
    pub fn members(self) -> Result<Vec<(Cow<'a, str>, Self)>, Error> {
        let not_an_object = || parse(self.text).err().map_or(Error::NotAnObject, Error::Invalid);
        let mut members: Vec<(Cow<'a, str>, Self)> = Vec::with_capacity(12);
        for member in Self::split(self.text, ['{', '}'], usize::MAX, MAX_MEMBERS)
            .ok_or_else(not_an_object)?
            .map_err(|_| Error::TooManyMembers)?
        {
            let (name, rest) = member
                .text
                .split_at_checked(string_end(member.text.as_bytes(), 1))
                .ok_or_else(not_an_object)?;
            let value = rest
                .trim_start_matches(SPACE)
                .strip_prefix(':')
                .ok_or_else(not_an_object)?
                .trim_start_matches(SPACE);
            let name = Self { text: name, ..member }.string().ok_or_else(not_an_object)?;
            if members.iter().any(|(earlier, _)| *earlier == name) {
                serde_json::from_str::<UniqueKeys>(self.text)?;
            }
            members.push((
                name,
                Self { text: value, written_members: member.written_members.saturating_sub(1) },
            ));
        }
        Ok(members)
    }

    /// `None` unless it is a valid string.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let inside = self.text.strip_prefix('"')?.strip_suffix('"')?;
        if needs_escaping(inside) {
            serde_json::from_str(self.text).ok().map(Cow::Owned)
        } else {
            Some(inside.into())
        }
    }

    /// A string's content, or a number or boolean as written.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        let is_plain =
            || matches!(self.text, "true" | "false") || self.text.parse::<serde_json::Number>().is_ok();
        self.string().or_else(|| is_plain().then_some(self.text.into()))
    }

    /// Also refuses a key given twice: the validator and a consumer could each read a different value.
    pub fn parse(self) -> Result<Document<'a>, Error> {
        let document = parse(self.text)?;
        if distinct_members(document.root()) != self.written_members {
            serde_json::from_str::<UniqueKeys>(self.text)?;
        }
        Ok(document)
    }
}

pub fn member<'a>(value: Value<'a>, key: &str) -> Option<Value<'a>> {
    members(value)?.find_map(|(name, member)| (name == key).then_some(member))
}

pub fn members(value: Value<'_>) -> Option<impl Iterator<Item = (Cow<'_, str>, Value<'_>)>> {
    value.as_object().map(|object| object.members())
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

fn needs_escaping(text: &str) -> bool {
    // Without an early exit, the compiler checks many bytes at a time.
    text.bytes().fold(false, |found, byte| found | matches!(byte, ..b' ' | b'"' | b'\\'))
}

pub fn write_string(json: &mut String, text: &str) {
    if needs_escaping(text) {
        json.push_str(&serde_json::Value::from(text).to_string());
    } else {
        json.push('"');
        json.push_str(text);
        json.push('"');
    }
}

/// Integers are compared exactly, so that large ids stay distinct.
pub fn compare_numbers(left: &serde_json::Number, right: &serde_json::Number) -> Ordering {
    if let Some((left, right)) = left.as_i128().zip(right.as_i128()) {
        return left.cmp(&right);
    }
    let float = |number: &serde_json::Number| number.as_str().parse::<f64>().unwrap_or_default();
    float(left).partial_cmp(&float(right)).unwrap_or(Ordering::Equal)
}

/// A non-empty object with one more member, whose value goes in byte for byte.
pub fn with_raw_member(name: &str, json: &str, object: &serde_json::Value) -> String {
    format!("{{\"{name}\":{json},{}", &object.to_string()[1..])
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
        self.0.iter().try_fold(root, |value, step| match value.as_object() {
            Some(object) => object.get(step),
            None => elements(value)?.nth(step.parse().ok()?),
        })
    }
}

/// Checks nesting and the size of numbers up to the first comma outside any value. Returns how far
/// that is, and how many object members were written.
fn scan(bytes: &[u8], max_depth: usize) -> Result<(usize, usize), Error> {
    let (mut at, mut depth, mut members) = (0, 0_usize, 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at),
            b':' => members += 1,
            b',' if depth == 0 => return Ok((at - 1, members)),
            b'{' | b'[' if depth == max_depth => return Err(Error::TooDeep(max_depth)),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'0'..=b'9' => at += number_length(&bytes[at - 1..])? - 1,
            _ => {}
        }
    }
    Ok((bytes.len(), members))
}

/// The offset past the closing quote. Eight bytes a step, as most strings are too short for `memchr` to pay off.
fn string_end(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    loop {
        while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk).copied().map(u64::from_le_bytes)
        {
            let found =
                zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
            if found != 0 {
                at += found.trailing_zeros() as usize / 8;
                break;
            }
            at += 8;
        }
        match bytes.get(at) {
            None | Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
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
