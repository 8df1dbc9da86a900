use std::{borrow::Cow, fmt::Display, str::FromStr};

use axum::http::Uri;

use crate::gateway::{Error, Result};

/// Names match in any letter case, and an empty value counts as none.
pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Self {
        Self(url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect())
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Error::invalid(format!("The query gives {name} twice, with different values.")));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name)?.ok_or_else(|| Error::invalid(format!("Add ?{name}= to the URL.")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name)?
            .map(str::parse)
            .transpose()
            .map_err(|error| Error::invalid(format!("{name}: {error}.")))
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.parsed(name)
            .map_err(|_| Error::invalid(format!("{name} must be one whole number, and not negative.")))
    }
}
