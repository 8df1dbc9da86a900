//! YAML 1.2 as JSON. It works on the parser's events, because going through serde would round numbers to floats.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};
use serde_json::{Map, Number, Value};

/// As deep as a JSON file may be.
const MAX_DEPTH: usize = 128;
/// What aliases may add to a file, since each can double it.
const MAX_REPEATED_BYTES: usize = 4 * 1024 * 1024;

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: usize,
    /// As JSON, whose parser also bounds how deep aliases can nest.
    anchors: HashMap<usize, String>,
    repeated_bytes: usize,
}

pub fn parse(text: &str) -> Result<Value, String> {
    let mut reader =
        Reader { events: Parser::new_from_str(text), line: 1, anchors: HashMap::new(), repeated_bytes: 0 };
    let mut documents = reader.documents().map_err(|problem| format!("{problem} at line {}", reader.line))?;
    documents.retain(|document| !document.is_null());
    match <[Value; 1]>::try_from(documents) {
        Ok([only]) => Ok(only),
        Err(documents) => Err(format!("it has {} documents, and a file holds one schema", documents.len())),
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        let next = self.events.next().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        self.line = next.as_ref().map_or_else(|error| error.marker().line(), |(_, span)| span.start.line());
        next.map(|(event, _)| event).map_err(|error| error.info().to_owned())
    }

    fn documents(&mut self) -> Result<Vec<Value>, String> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(documents),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                event => documents.push(self.value(event, 0)?),
            }
        }
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, String> {
        let (value, anchor) = match event {
            _ if depth > MAX_DEPTH => return Err(format!("it nests over {MAX_DEPTH} deep")),
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
                (is_plain.then(|| plain(&text)).flatten().unwrap_or_else(|| text.into()), anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(depth)?.into(), anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?.into(), anchor),
            Event::Alias(anchor) => {
                let json =
                    self.anchors.get(&anchor).ok_or("an alias is inside what it stands for; use $ref")?;
                self.repeated_bytes += json.len();
                if self.repeated_bytes > MAX_REPEATED_BYTES {
                    return Err(format!("its aliases repeat over {MAX_REPEATED_BYTES} bytes; use $ref"));
                }
                (serde_json::from_str(json).map_err(|_| format!("it nests over {MAX_DEPTH} deep"))?, 0)
            }
            _ => return Err("it ends too soon".into()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.to_string());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Value>, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let (mut members, mut merged) = (Map::new(), Vec::new());
        loop {
            let (key, style) = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, style, ..) => (key.into_owned(), style),
                _ => return Err("a key is not text".into()),
            };
            if members.contains_key(&key) {
                return Err(format!("the key {key:?} is given twice in one object"));
            }
            match self.next().and_then(|event| self.value(event, depth + 1))? {
                Value::Array(several) if key == "<<" && style == ScalarStyle::Plain => merged.extend(several),
                one if key == "<<" && style == ScalarStyle::Plain => merged.push(one),
                value => _ = members.insert(key, value),
            }
        }
        for more in merged {
            let Value::Object(more) = more else { return Err("<< merges only mappings".into()) };
            more.into_iter().for_each(|(key, value)| _ = members.entry(key).or_insert(value));
        }
        Ok(members)
    }
}

/// What unquoted text stands for, unless that is itself.
fn plain(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ => number(text).map(Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if let Some((digits, radix)) =
        text.strip_prefix("0x").zip(Some(16)).or(text.strip_prefix("0o").zip(Some(8)))
    {
        return u64::from_str_radix(digits, radix).ok().map(Into::into);
    }
    // JSON has no `+1`, `.5`, `5.` or `007`, which are read as floats.
    let lenient =
        || text.parse::<i64>().map(Into::into).ok().or_else(|| Number::from_f64(text.parse().ok()?));
    text.parse().ok().or_else(lenient)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use crate::model::parser_tests::{any_json, mangled};

    proptest! {
        #![proptest_config(crate::model::seeded(512))]

        #[test]
        fn json_reads_the_same_and_an_alias_repeats_it(value in any_json()) {
            let text = format!("first: &shared {value}\nsecond: *shared\nthird:\n  <<: {{ key: *shared }}\n");
            prop_assert_eq!(super::parse(&text), Ok(json!({ "first": value, "second": value, "third": { "key": value } })));
        }

        #[test]
        fn a_damaged_file_is_read_or_refused_with_its_line(value in any_json(), at: proptest::sample::Index, replacement in "[a&*!<:|>'\"#%?\\[{, \t\r\n-]{0,4}") {
            let text = mangled(&format!("a: &a {value:#}\nb:\n  - *a\n  - <<: {{c: 0x1f}}\n"), at, &replacement);
            let problem = super::parse(&text).err();
            prop_assert!(problem.as_ref().is_none_or(|problem| problem.contains("line") || problem.contains("documents")), "{:?}", problem);
        }
    }
}
