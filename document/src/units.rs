//! Durations and sizes. A duration needs its unit; a size without one is in bytes.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A duration such as `"100ms"` or `"1m 30s"`. At most ten years, so sums of them cannot overflow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    const MAX: Self = Self::secs(3653 * 86_400);

    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("{text:?} could mean minutes or months; write \"min\" or \"months\""));
        }
        match humantime::parse_duration(&text.to_lowercase()).map(Self) {
            Ok(span) if span <= Self::MAX => Ok(span),
            Ok(_) => Err(format!("{text:?} is too long; write ten years or less")),
            Err(_) => Err(format!(
                "{text:?} is not a duration; write a number and a unit, like \"20s\" or \"500ms\""
            )),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes such as `"1KiB"` (1,024) or `"5KB"` (5,000).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        match lower.replace("bytes", "b").replace("byte", "b").parse::<bytesize::ByteSize>() {
            Ok(size) => Ok(Self(size.0)),
            Err(_) => {
                Err(format!("{text:?} is not a size; write a number and a unit, like \"256B\" or \"1KiB\""))
            }
        }
    }
}

impl fmt::Display for Size {
    /// Exact, so that a result's scenario reads back the same.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 20, "MiB"), (1_000_000, "MB"), (1000, "KB"), (1 << 10, "KiB")];
        let exact = units.into_iter().find(|(bytes, _)| self.0 > 0 && self.0.is_multiple_of(*bytes));
        let (bytes, unit) = exact.unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

macro_rules! written_as_text {
    ($unit:ident) => {
        impl Serialize for $unit {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match toml::Value::deserialize(deserializer)? {
                    toml::Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string" })
            }
        }
    };
}

written_as_text!(Span);
written_as_text!(Size);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for text in ["90s", "90 S", "1m30s", "1.5min", " 90 seconds ", "90000MS"] {
            assert_eq!(text.parse(), Ok(Span::secs(90)), "{text}");
        }
        assert_eq!("0".parse(), Ok(Span::secs(0)));
        for text in ["90", "1M", "-1s", "soon", "11years", "1,5s"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_read_as_people_write_them_and_print_exactly() {
        for text in ["2KiB", "2 kib", "2048", "2048 bytes", "2.048kB"] {
            assert_eq!(text.parse(), Ok(Size(2048)), "{text}");
        }
        assert_eq!(
            [1024, 5000, 1025, 0].map(|bytes| Size(bytes).to_string()),
            ["1KiB", "5KB", "1025B", "0B"]
        );
    }
}
