use std::{borrow::Cow, fmt::Display, str::FromStr};

use axum::http::Uri;

use crate::{
    gateway::{Error, Result},
    model::text::excerpt,
};

/// What API Management adds to a call.
pub const PROXY_KEY: &str = "subscription-key";

/// Names match in any letter case, and an empty value counts as none.
pub struct Query<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    raw: &'a str,
}

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Self {
        let raw = uri.query().unwrap_or_default();
        Self { pairs: url::form_urlencoded::parse(raw.as_bytes()).collect(), raw }
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.pairs.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Error::invalid(format!("The query gives {name} twice, with different values.")));
        }
        if first.is_some_and(|value| value.contains(char::REPLACEMENT_CHARACTER))
            && percent_encoding::percent_decode_str(self.raw).decode_utf8().is_err()
        {
            return Err(Error::invalid(format!("{name} is not percent-encoded UTF-8.")));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().map(|(name, _)| &**name)
    }

    /// For a call that destroys: what it would ignore, or take as absent, may have been meant to narrow it.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        for (name, value) in self.pairs.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(PROXY_KEY)) {
            if !known.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                let (name, known) =
                    (excerpt(name, 40), if known.is_empty() { "none".into() } else { known.join(", ") });
                return Err(Error::invalid(format!(
                    "This call has no parameter {name:?}; it takes {known}."
                )));
            }
            if value.is_empty() {
                return Err(Error::invalid(format!("{name} is empty; give it a value, or leave it out.")));
            }
        }
        Ok(())
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let parsed = self.text(name)?.map_or(Ok(false), |text| text.to_ascii_lowercase().parse());
        parsed.map_err(|_| Error::invalid(format!("{name} must be true or false.")))
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name)?.ok_or_else(|| Error::invalid(format!("Add ?{name}= to the URL.")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            let hint = if text.contains(' ') { " In a URL, write + as %2B." } else { "" };
            text.parse().map_err(|error| Error::invalid(format!("{name}: {error}.{hint}")))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.parsed(name)
            .map_err(|_| Error::invalid(format!("{name} must be one whole number, and not negative.")))
    }
}
