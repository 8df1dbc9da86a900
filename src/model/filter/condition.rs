//! The 19 advanced operators. A null, a value of the wrong type and an unsearched array count as a missing key.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use crate::model::{
    Stored,
    json::{self, Node, compare_numbers as compare},
};

const MAX_TEXT_LENGTH: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AdvancedFilter {
    operator_type: Operator,
    /// An envelope attribute such as `subject`, or a path such as `data.data.amount`.
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Vec<Value>>,
}

impl AdvancedFilter {
    pub fn operands(&self) -> impl Iterator<Item = &Value> {
        self.value.iter().chain(self.values.iter().flatten())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FilterOperator)]
pub enum Operator {
    NumberIn,
    NumberNotIn,
    NumberLessThan,
    NumberLessThanOrEquals,
    NumberGreaterThan,
    NumberGreaterThanOrEquals,
    NumberInRange,
    NumberNotInRange,
    BoolEquals,
    StringIn,
    StringNotIn,
    StringContains,
    StringNotContains,
    StringBeginsWith,
    StringNotBeginsWith,
    StringEndsWith,
    StringNotEndsWith,
    IsNullOrUndefined,
    IsNotNull,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    Id,
    Type,
    Attribute(String),
    Data(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub key: Key,
    pub operator: Operator,
    operands: Operands,
}

#[derive(Clone, Debug, PartialEq)]
enum Operands {
    None,
    Boolean(bool),
    /// A single number is a range of one.
    Ranges(Vec<(Number, Number)>),
    Texts(Vec<String>),
}

use Operator::*;

impl Key {
    /// Where in the message it is, unless it is in the envelope.
    pub fn path(&self) -> Option<&[String]> {
        if let Self::Data(path) = self { Some(path) } else { None }
    }

    /// What a message has there, if that is a string, number or boolean.
    pub fn text_in(&self, message: &Stored) -> Option<String> {
        match self {
            Self::Id => Some(message.id().into()),
            Self::Type => Some(message.message_type().to_string()),
            Self::Attribute(name) => message.attribute(name),
            Self::Data(path) => {
                let data = json::parse(message.data()).ok()?;
                Some(
                    json::scalar_text(
                        path.iter().try_fold(data.root(), |value, key| json::member(value, key))?,
                    )?
                    .into_owned(),
                )
            }
        }
    }

    pub fn parse(key: &str) -> Result<Self, String> {
        check_text(key)?;
        let mut steps = key.split('.');
        let first = steps.next().unwrap_or_default().to_ascii_lowercase();
        let path: Vec<String> = steps.map(str::to_owned).collect();
        match first.as_str() {
            "data" if !path.contains(&String::new()) => Ok(Self::Data(path)),
            _ if first.is_empty() || !path.is_empty() => Err(format!(
                "the key {key:?} is neither an envelope attribute nor a path that starts with \"data.\""
            )),
            "id" | "eventid" => Ok(Self::Id),
            "type" | "eventtype" => Ok(Self::Type),
            "eventtime" => Ok(Self::Attribute("time".into())),
            "eventtypeversion" => Ok(Self::Attribute("dataversion".into())),
            "topic" => Ok(Self::Attribute("source".into())),
            _ => Ok(Self::Attribute(first)),
        }
    }
}

impl Condition {
    pub fn new(filter: &AdvancedFilter) -> Result<Self, String> {
        let operator = filter.operator_type;
        let given: Vec<&Value> = filter.operands().collect();
        let single = |value: &Value| value.as_number().map(|number| (number.clone(), number.clone()));
        let range = |value: &Value| match value.as_array()?.as_slice() {
            [Value::Number(low), Value::Number(high)] if compare(low, high).is_le() => {
                Some((low.clone(), high.clone()))
            }
            _ => None,
        };
        let (operands, expected) = match operator {
            IsNullOrUndefined | IsNotNull => (given.is_empty().then_some(Operands::None), "no value"),
            BoolEquals => {
                (only(&given).and_then(Value::as_bool).map(Operands::Boolean), "a value of true or false")
            }
            NumberLessThan | NumberLessThanOrEquals | NumberGreaterThan | NumberGreaterThanOrEquals => (
                only(&given).and_then(single).map(|number| Operands::Ranges(vec![number])),
                "one number as its value",
            ),
            NumberIn | NumberNotIn => (each(&given, single).map(Operands::Ranges), "values that are numbers"),
            NumberInRange | NumberNotInRange => (
                each(&given, range).map(Operands::Ranges),
                "values that are [low, high] pairs of numbers, the lower one first",
            ),
            _ => {
                given.iter().filter_map(|value| value.as_str()).try_for_each(check_text)?;
                (
                    each(&given, |value| value.as_str().map(fold_case)).map(Operands::Texts),
                    "values that are strings",
                )
            }
        };
        let operands = operands.ok_or_else(|| format!("{operator:?} takes {expected}"))?;
        Ok(Self { key: Key::parse(&filter.key)?, operator, operands })
    }

    /// The JSON type that it compares, unless it only asks whether the key is there.
    pub fn compared_type(&self) -> Option<&'static str> {
        match self.operands {
            Operands::None => None,
            Operands::Boolean(_) => Some("boolean"),
            Operands::Ranges(_) => Some("number"),
            Operands::Texts(_) => Some("string"),
        }
    }

    /// Envelope attributes are text, whatever they spell.
    pub fn holds_for_text(&self, text: Option<&str>) -> bool {
        self.verdict(text.and_then(|text| match &self.operands {
            Operands::None => Some(true),
            Operands::Boolean(expected) => text.parse::<bool>().ok().map(|found| found == *expected),
            Operands::Ranges(ranges) => text.parse().ok().map(|number| self.matches_number(&number, ranges)),
            Operands::Texts(texts) => Some(self.matches_text(text, texts)),
        }))
    }

    pub fn holds_for_json(&self, value: Option<json::Value<'_>>, in_arrays: bool) -> bool {
        let matches = |value: json::Value<'_>| match &self.operands {
            Operands::None => Some(true),
            Operands::Boolean(expected) => value.as_boolean().map(|found| found == *expected),
            Operands::Ranges(ranges) => value.as_number().map(|number| self.matches_number(&number, ranges)),
            Operands::Texts(texts) => value.as_string().map(|text| self.matches_text(&text, texts)),
        };
        self.verdict(value.and_then(|value| {
            let in_array =
                || json::elements(value).map(|mut elements| elements.any(|each| matches(each) == Some(true)));
            matches(value).or_else(|| in_arrays.then(in_array).flatten())
        }))
    }

    /// `matched` says whether the operator's positive form held, and is `None` for a missing key.
    fn verdict(&self, matched: Option<bool>) -> bool {
        match self.operator {
            NumberNotIn | NumberNotInRange | StringNotIn | IsNullOrUndefined => matched != Some(true),
            StringNotContains | StringNotBeginsWith | StringNotEndsWith => matched == Some(false),
            _ => matched == Some(true),
        }
    }

    fn matches_number(&self, number: &Number, ranges: &[(Number, Number)]) -> bool {
        ranges.iter().any(|(low, high)| match self.operator {
            NumberLessThan => compare(number, low).is_lt(),
            NumberLessThanOrEquals => compare(number, low).is_le(),
            NumberGreaterThan => compare(number, low).is_gt(),
            NumberGreaterThanOrEquals => compare(number, low).is_ge(),
            _ => compare(number, low).is_ge() && compare(number, high).is_le(),
        })
    }

    fn matches_text(&self, text: &str, operands: &[String]) -> bool {
        let text = fold_case(text);
        operands.iter().any(|operand| match self.operator {
            StringContains | StringNotContains => text.contains(operand),
            StringBeginsWith | StringNotBeginsWith => text.starts_with(operand),
            StringEndsWith | StringNotEndsWith => text.ends_with(operand),
            _ => text == *operand,
        })
    }
}

fn only<'a>(values: &[&'a Value]) -> Option<&'a Value> {
    values.first().copied().filter(|_| values.len() == 1)
}

fn each<T>(values: &[&Value], convert: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    values.iter().map(|value| convert(value)).collect::<Option<Vec<T>>>().filter(|all| !all.is_empty())
}

/// Upper case, because lower-casing a Greek sigma depends on where the text is cut.
pub fn fold_case(text: &str) -> String {
    text.to_uppercase()
}

pub fn check_text(text: &str) -> Result<(), String> {
    if text.chars().count() > MAX_TEXT_LENGTH || text.contains('\0') {
        return Err(format!("a filter's strings take at most {MAX_TEXT_LENGTH} characters, and no NUL"));
    }
    Ok(())
}
