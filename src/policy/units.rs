//! Sizes, counts and durations as people type them, for flags and policy files alike.
#![allow(missing_docs, reason = "not part of the API")]

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserializer, Visitor};
use serde::{Serialize, Serializer};

const UNLIMITED: &str = "unlimited";
const SIZE_SUFFIXES: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

/// A way to write a value as text. It also serves as a serde `with` module.
pub trait Unit {
    type Value: Copy + Serialize;

    fn parse(text: &str) -> Result<Self::Value, String>;
    fn format(value: Self::Value) -> String;

    fn serialize<S: Serializer>(value: &Self::Value, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Self::format(*value))
    }

    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self::Value, D::Error> {
        deserialize_scalar(deserializer, Self::parse)
    }
}

/// Reads a string, number or boolean as if it had been typed on the command line.
pub fn deserialize_scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Scalar<T>(fn(&str) -> Result<T, String>);
    impl<T> Visitor<'_> for Scalar<T> {
        type Value = T;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }
        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text).map_err(E::custom)
        }
        fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
            self.visit_str(if value { "on" } else { "off" })
        }
        fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
            self.visit_str(&value.to_string())
        }
        fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
            self.visit_str(&value.to_string())
        }
        fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
            self.visit_str(&value.to_string())
        }
    }
    deserializer.deserialize_any(Scalar(parse))
}

/// Bytes: `512`, `64k`, `2Gi`, `1.5 GiB`. Suffixes are powers of 1,024.
pub struct Size;

impl Unit for Size {
    type Value = u64;

    fn parse(text: &str) -> Result<u64, String> {
        let upper = text.trim().to_ascii_uppercase();
        if upper.eq_ignore_ascii_case(UNLIMITED) {
            return Ok(u64::MAX);
        }
        let invalid = || format!("{text:?} is not a size: write 512K, 64M, 2G or {UNLIMITED}");
        let digits = upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len());
        let (number, suffix) = upper.split_at(digits);
        let suffix = suffix.trim_start();
        let unit = suffix.strip_suffix('B').unwrap_or(suffix);
        let unit = unit.strip_suffix('I').filter(|unit| !unit.is_empty()).unwrap_or(unit);
        let (_, shift) =
            SIZE_SUFFIXES.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
        let bytes = match number.parse::<u64>() {
            Ok(whole) => whole.checked_mul(1 << shift),
            // A fraction of a byte is more likely a thousands separator.
            Err(_) if *shift == 0 => return Err(invalid()),
            Err(_) => Some(
                (number.parse::<f64>().map_err(|_| invalid())? * (1u64 << shift) as f64) as u64,
            ),
        };
        bytes
            .filter(|bytes| *bytes < 1 << 63)
            .ok_or(format!("{text:?} is too large: write {UNLIMITED}"))
    }

    fn format(bytes: u64) -> String {
        let exact = |(_, shift): &&(&str, u32)| bytes != 0 && bytes.trailing_zeros() >= *shift;
        match SIZE_SUFFIXES.iter().find(exact) {
            _ if bytes >= 1 << 63 => UNLIMITED.into(),
            Some((suffix, shift)) => format!("{}{suffix}", bytes >> shift),
            None => bytes.to_string(),
        }
    }
}

/// A whole number of things.
pub struct Count;

impl Unit for Count {
    type Value = u64;

    fn parse(text: &str) -> Result<u64, String> {
        match text.trim() {
            word if word.eq_ignore_ascii_case(UNLIMITED) => Ok(u64::MAX),
            number => {
                number.parse().map_err(|_| format!("{text:?} is not a whole number or {UNLIMITED}"))
            }
        }
    }

    fn format(count: u64) -> String {
        if count == u64::MAX { UNLIMITED.into() } else { count.to_string() }
    }
}

/// A duration: `500ms`, `30s`, `2m`, or a number of seconds.
pub struct Time;

impl Unit for Time {
    type Value = Duration;

    fn parse(text: &str) -> Result<Duration, String> {
        // Lower case, because `humantime` would read `2M` as two months.
        let lower = text.trim().to_ascii_lowercase();
        match lower.parse::<f64>() {
            _ if lower == UNLIMITED => Some(Duration::MAX),
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&lower).ok(),
        }
        .ok_or(format!("{text:?} is not a duration: write 500ms, 30s, 2m or {UNLIMITED}"))
    }

    fn format(time: Duration) -> String {
        if time == Duration::MAX {
            UNLIMITED.into()
        } else {
            humantime::format_duration(time).to_string()
        }
    }
}

/// `on` or `off`.
pub struct Switch;

impl Unit for Switch {
    type Value = bool;

    fn parse(text: &str) -> Result<bool, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" => Ok(true),
            "off" | "false" => Ok(false),
            _ => Err(format!("{text:?} is not one of: on, off")),
        }
    }

    fn format(on: bool) -> String {
        if on { "on" } else { "off" }.into()
    }
}

/// A unit for a key that may be left out.
pub struct Optional<U>(U);

impl<U: Unit> Unit for Optional<U> {
    type Value = Option<U::Value>;

    fn parse(text: &str) -> Result<Self::Value, String> {
        U::parse(text).map(Some)
    }

    fn format(value: Self::Value) -> String {
        value.map(U::format).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for text in
            ["64M", "64m", "64Mi", "64MB", "64 MiB", " 64 mib ", "65536k", "67108864", "0.0625G"]
        {
            assert_eq!(Size::parse(text), Ok(64 << 20), "{text}");
        }
        for text in ["", "M", "-1", "1,5G", "1.000", "64X", "64iB", "64i", "99999999999T", "1e3"] {
            assert!(Size::parse(text).is_err(), "{text}");
        }
        for bytes in [0, 1, 1536, 64 << 20, u64::MAX] {
            assert_eq!(Size::parse(&Size::format(bytes)), Ok(bytes));
        }
    }

    #[test]
    fn durations_read_the_same_in_any_spelling() {
        for text in ["2m", "2M", "120", "120 s", "120000ms", "2 min", "120.0"] {
            assert_eq!(Time::parse(text), Ok(Duration::from_secs(120)), "{text}");
        }
        assert_eq!(Time::parse("Unlimited"), Ok(Duration::MAX));
        for text in ["", "-1", "nan", "inf", "soon"] {
            assert!(Time::parse(text).is_err(), "{text}");
        }
    }
}
