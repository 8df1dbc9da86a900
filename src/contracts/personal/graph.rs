//! A schema as a graph of the parts that apply to a value and to its members.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jsonschema::{Validator, error::ValidationErrorKind};
use serde_json::{Value, json};

use crate::contracts::{
    checker::Mistake,
    schema::{Schema, UNIONS, escape, inside, listed, meant, named},
};

pub const MARK: &str = "x-personal";
const BACKTRACK_LIMIT: usize = 10_000;

pub(super) type Id = usize;

pub struct Marks {
    pub(super) nodes: Vec<Node>,
    pub(super) root: Id,
}

#[derive(Default)]
pub(super) struct Node {
    /// Where its schema is in memory, which is how an edit finds it again.
    pub address: usize,
    /// It, or a part that can apply with it, has the mark.
    pub is_marked: bool,
    /// There is a mark at or below it.
    pub is_live: bool,
    /// Parts that can apply to the same value.
    pub beside: Vec<Id>,
    pub unions: Vec<TaggedUnion>,
    pub properties: HashMap<String, Id>,
    patterns: Vec<(Validator, Id)>,
    additional: Option<Id>,
    /// With the keys that are certain to be evaluated.
    unevaluated: Option<(Id, BTreeSet<String>)>,
    pub tuple: Vec<Id>,
    /// For the items after the tuple's.
    items: Vec<Id>,
    contains: Option<Id>,
}

/// Branches that one property tells apart.
pub(super) struct TaggedUnion {
    pub key: String,
    pub by_value: HashMap<String, Vec<Id>>,
    pub all: Vec<Id>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// One that no schema names.
    OtherKey,
    Index(usize),
}

impl Marks {
    /// `None` if nothing is marked.
    pub fn of(schema: &Schema) -> Result<Option<Self>, Mistake> {
        let mut is_marked = false;
        for (key, definition) in &schema.definitions {
            is_marked |= check(definition, &format!("/$defs/{key}"), true)?;
        }
        let marks = is_marked.then(|| Self::graph(schema));
        marks
            .iter()
            .try_for_each(Self::check_places)
            .map_err(|problem| Mistake { pointer: String::new(), problem })?;
        Ok(marks)
    }

    pub(super) fn graph(schema: &Schema) -> Self {
        let mut parts: Vec<&Value> = schema.definitions.values().map(|definition| &**definition).collect();
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            let inner =
                part.as_object().into_iter().flatten().flat_map(|(keyword, value)| inside(keyword, value));
            parts.extend(inner.map(|(_, inner)| inner));
            next += 1;
        }
        let ids: HashMap<usize, Id> = parts.iter().map(|part| address(part)).zip(0..).collect();
        let id = |part: &Value| ids.get(&address(part)).copied();
        let nodes = parts.iter().map(|part| Node::new(schema, part, &id)).collect();
        let mut marks = Self { nodes, root: id(schema.root()).unwrap_or_default() };
        marks.spread();
        marks
    }

    /// Adds every part that can apply with these. `branches` picks those of a tagged union.
    pub(super) fn expand<'a>(
        &'a self,
        ids: &mut Vec<Id>,
        only_live: bool,
        mut branches: impl FnMut(&'a TaggedUnion) -> &'a [Id],
    ) {
        let mut next = 0;
        while let Some(node) = ids.get(next).map(|id| &self.nodes[*id]) {
            for id in node.beside.iter().chain(node.unions.iter().flat_map(&mut branches)) {
                if (self.nodes[*id].is_live || !only_live) && !ids.contains(id) {
                    ids.push(*id);
                }
            }
            next += 1;
        }
    }

    fn spread(&mut self) {
        let (mut holders, mut parents) =
            (vec![Vec::new(); self.nodes.len()], vec![Vec::new(); self.nodes.len()]);
        for (id, node) in self.nodes.iter().enumerate() {
            for beside in node.beside.iter().chain(node.unions.iter().flat_map(|union| &union.all)) {
                holders[*beside].push(id);
                parents[*beside].push(id);
            }
            node.members().for_each(|member| parents[member].push(id));
        }
        let marked: Vec<Id> = (0..self.nodes.len()).filter(|id| self.nodes[*id].is_marked).collect();
        reached(&marked, &holders).into_iter().for_each(|id| self.nodes[id].is_marked = true);
        reached(&marked, &parents).into_iter().for_each(|id| self.nodes[id].is_live = true);
    }
}

impl Node {
    fn new(schema: &Schema, part: &Value, id: &impl Fn(&Value) -> Option<Id>) -> Self {
        let each = |keywords: &[&str]| {
            let parts =
                keywords.iter().filter_map(|keyword| Some(inside(keyword, part.get(*keyword)?))).flatten();
            parts.filter_map(|(_, inner)| id(inner)).collect::<Vec<_>>()
        };
        let mut beside = each(&["allOf", "if", "then", "else", "not", "dependentSchemas", "dependencies"]);
        beside.extend(schema.target(part).and_then(id));
        let unions = UNIONS.into_iter().filter_map(|keyword| {
            let (union, untagged) = split_union(schema, listed(part, keyword).collect(), id);
            beside.extend(untagged);
            union
        });
        let evaluated = || {
            schema
                .conjuncts(part)
                .into_iter()
                .flat_map(|part| named(part, "properties"))
                .map(|(key, _)| key.into())
        };
        Self {
            address: address(part),
            is_marked: part[MARK] == true,
            is_live: false,
            unions: unions.collect(),
            beside,
            properties: named(part, "properties")
                .filter_map(|(key, inner)| Some((key.into(), id(inner)?)))
                .collect(),
            patterns: named(part, "patternProperties")
                .filter_map(|(pattern, inner)| Some((matcher(pattern), id(inner)?)))
                .collect(),
            additional: each(&["additionalProperties"]).pop(),
            unevaluated: each(&["unevaluatedProperties"]).pop().map(|id| (id, evaluated().collect())),
            tuple: each(&["prefixItems"]),
            items: each(&["items", "unevaluatedItems"]),
            contains: each(&["contains"]).pop(),
        }
    }

    /// Calls `found` with each part that it applies to a member.
    pub fn below(&self, step: Step<'_>, mut found: impl FnMut(Id)) {
        let key = match step {
            Step::Index(index) => {
                let own = self.tuple.get(index).map_or(&self.items[..], std::slice::from_ref);
                return own.iter().chain(&self.contains).copied().for_each(found);
            }
            Step::Key(key) => Some(key),
            Step::OtherKey => None,
        };
        let mut is_named = key.and_then(|key| self.properties.get(key)).map(|id| found(*id)).is_some();
        for (pattern, id) in &self.patterns {
            let matches = key.and_then(|key| is_match(pattern, key));
            is_named |= matches == Some(true);
            if matches != Some(false) {
                found(*id);
            }
        }
        if !is_named {
            let unevaluated =
                self.unevaluated.as_ref().filter(|(_, keys)| key.is_none_or(|key| !keys.contains(key)));
            self.additional.or(unevaluated.map(|(id, _)| *id)).into_iter().for_each(found);
        }
    }

    pub fn item_parts(&self) -> impl Iterator<Item = Id> {
        self.tuple.iter().chain(&self.items).chain(&self.contains).copied()
    }

    fn members(&self) -> impl Iterator<Item = Id> {
        let others = self.additional.into_iter().chain(self.unevaluated.as_ref().map(|(id, _)| *id));
        self.properties
            .values()
            .copied()
            .chain(self.patterns.iter().map(|(_, id)| *id))
            .chain(others)
            .chain(self.item_parts())
    }
}

pub(super) fn address(part: &Value) -> usize {
    std::ptr::from_ref(part).addr()
}

/// Refuses a mark that would do nothing, and says whether there is any.
fn check(part: &Value, pointer: &str, is_definition: bool) -> Result<bool, Mistake> {
    let mut is_marked = part[MARK] == true;
    for (keyword, value) in part.as_object().into_iter().flatten() {
        let problem = match keyword.as_str() {
            MARK if !value.is_boolean() => Some(format!("{MARK} must be true or false")),
            "x-data-subject" if !is_definition => {
                Some("x-data-subject belongs at the root of a type's schema".into())
            }
            MARK | "x-data-subject" => None,
            "properties" if value[MARK].is_boolean() => {
                Some(format!("{MARK} is listed as a property; move it into the property that is personal"))
            }
            "propertyNames" if value[MARK] == true => Some(format!(
                "{MARK} cannot remove a name alone; mark additionalProperties, or the whole object"
            )),
            _ => meant(keyword, [MARK, "x-data-subject"])
                .map(|name| format!("{keyword} has no effect; write {name}")),
        };
        problem.map_or(Ok(()), |problem| Err(Mistake { pointer: pointer.into(), problem }))?;
        for (name, inner) in inside(keyword, value) {
            let name = name.map_or(String::new(), |name| format!("/{}", escape(&name)));
            is_marked |= check(inner, &format!("{pointer}/{keyword}{name}"), false)?;
        }
    }
    Ok(is_marked)
}

/// The branches that have the most common tag, and the others.
fn split_union(
    schema: &Schema,
    branches: Vec<&Value>,
    id: &impl Fn(&Value) -> Option<Id>,
) -> (Option<TaggedUnion>, Vec<Id>) {
    let tags: Vec<_> = branches.iter().map(|branch| schema.tags(branch)).collect();
    let keys: BTreeSet<&str> = tags.iter().flat_map(|tags| tags.keys().copied()).collect();
    let key = keys.into_iter().max_by_key(|key| tags.iter().filter(|tags| tags.contains_key(key)).count());
    let mut union =
        TaggedUnion { key: key.unwrap_or_default().into(), by_value: HashMap::default(), all: Vec::new() };
    let mut untagged = Vec::new();
    for (id, tags) in branches.iter().zip(&tags).filter_map(|(branch, tags)| Some((id(branch)?, tags))) {
        let Some(values) = key.and_then(|key| tags.get(key)) else {
            untagged.push(id);
            continue;
        };
        union.all.push(id);
        values
            .iter()
            .filter_map(|value| value.as_str())
            .for_each(|value| union.by_value.entry(value.into()).or_default().push(id));
    }
    (Some(union).filter(|union| !union.all.is_empty()), untagged)
}

fn matcher(pattern: &str) -> Validator {
    let engine = jsonschema::PatternOptions::fancy_regex().backtrack_limit(BACKTRACK_LIMIT);
    let compiled = jsonschema::options().with_pattern_options(engine).build(&json!({ "pattern": pattern }));
    // One that refuses every key for another reason leaves the match unclear.
    compiled.or_else(|_| jsonschema::validator_for(&json!(false))).expect("false is a schema")
}

/// `None` if that is unclear.
fn is_match(pattern: &Validator, key: &str) -> Option<bool> {
    match pattern.validate(&key.into()) {
        Ok(()) => Some(true),
        Err(error) => matches!(error.kind(), ValidationErrorKind::Pattern { .. }).then_some(false),
    }
}

fn reached(start: &[Id], edges: &[Vec<Id>]) -> BTreeSet<Id> {
    let (mut reached, mut waiting) = (BTreeSet::new(), start.to_vec());
    while let Some(id) = waiting.pop() {
        if reached.insert(id) {
            waiting.extend(&edges[id]);
        }
    }
    reached
}
