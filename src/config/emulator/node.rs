//! .NET configuration: keys match in any case, and any value may be written as text.
//! It remembers what was read, so that the rest can be reported.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, str::FromStr};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Node<'a> {
    value: &'a Value,
    pub path: String,
    read: Rc<RefCell<BTreeSet<String>>>,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new(), read: Rc::default() }
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn is_list(&self) -> bool {
        self.value.is_array()
    }

    pub fn get(&self, key: &str) -> Self {
        let found = self.children().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map_or_else(|| self.child(key, &Value::Null), |(_, child)| child)
    }

    pub fn children(&self) -> Vec<(String, Self)> {
        let members = self.value.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value));
        let elements = self
            .value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, value)| (index.to_string(), value));
        members.chain(elements).map(|(name, value)| (name.clone(), self.child(&name, value))).collect()
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        self.children().into_iter().map(|(_, child)| child).filter(Self::exists)
    }

    /// Marks it, and everything in it, as read.
    pub fn take(&self) {
        self.read.borrow_mut().insert(self.path.clone());
    }

    pub fn raw(&self) -> Value {
        self.take();
        self.value.clone()
    }

    /// `None` if it is absent or blank.
    pub fn text(&self) -> Option<String> {
        let text = self.raw().as_str().map_or_else(|| self.value.to_string(), Into::into);
        (self.exists() && !text.trim().is_empty()).then_some(text)
    }

    pub fn required(&self) -> Result<String, String> {
        self.text().ok_or_else(|| format!("{}: is missing; add it", self.path))
    }

    pub fn number(&self) -> Result<Option<u32>, String> {
        self.parsed("a whole number")
    }

    pub fn flag(&self, default: bool) -> Result<bool, String> {
        Ok(self.parsed("true or false")?.unwrap_or(default))
    }

    /// The paths of the values that nothing has read.
    pub fn unread(&self) -> Vec<String> {
        match self.value {
            _ if self.read.borrow().contains(&self.path) => Vec::new(),
            Value::Object(_) | Value::Array(_) => self.items().flat_map(|child| child.unread()).collect(),
            _ => vec![self.path.clone()],
        }
    }

    fn parsed<T: FromStr>(&self, kind: &str) -> Result<Option<T>, String> {
        self.text()
            .map(|text| {
                text.trim().to_lowercase().parse().map_err(|_| format!("{}: must be {kind}", self.path))
            })
            .transpose()
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        let path = if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
        Self { value, path, read: self.read.clone() }
    }
}

/// Applies an environment variable such as `Topics__0__port`.
pub fn set(document: &mut Value, path: &str, text: &str) {
    let place = path.split("__").fold(document, |place, step| match step.parse::<u8>().map(usize::from) {
        Ok(index) => {
            let mut elements = place.as_array().cloned().unwrap_or_default();
            elements.resize(elements.len().max(index + 1), Value::Null);
            *place = elements.into();
            &mut place[index]
        }
        Err(_) => {
            let members = place.as_object().cloned().unwrap_or_default();
            let key = members
                .keys()
                .find(|key| key.eq_ignore_ascii_case(step))
                .map_or(step, String::as_str)
                .to_owned();
            *place = members.into();
            &mut place[key]
        }
    });
    *place = json!(text);
}
