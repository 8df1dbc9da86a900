use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use chrono::{DateTime, Datelike, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Microseconds since 1970, PostgreSQL's precision. RFC 3339 in JSON, an integer in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

#[derive(Debug, thiserror::Error)]
#[error("a time needs a date, a time of day and a zone, as in 2030-01-02T15:04:05Z")]
pub struct InvalidTime;

/// Java leaves out the seconds of a whole minute, as ISO 8601 allows.
pub(super) fn with_seconds(mut text: Cow<'_, str>) -> Cow<'_, str> {
    const MINUTES_END: usize = "2030-01-02T15:04".len();
    if text.as_bytes().get(MINUTES_END).is_some_and(|next| b"Zz+-".contains(next)) {
        text.to_mut().insert_str(MINUTES_END, ":00");
    }
    text
}

impl Timestamp {
    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0 + i64::from(seconds) * 1_000_000)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    pub fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }
}

impl FromStr for Timestamp {
    type Err = InvalidTime;

    fn from_str(text: &str) -> Result<Self, InvalidTime> {
        // As the dashboard prints it.
        let text = text.strip_suffix(" UTC").map_or(Cow::Borrowed(text), |local| format!("{local}Z").into());
        let time = DateTime::parse_from_rfc3339(&with_seconds(text)).map_err(|_| InvalidTime)?.to_utc();
        // An offset can carry a time past the years that RFC 3339 can write back.
        (0..=9999).contains(&time.year()).then(|| time.into()).ok_or(InvalidTime)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}
