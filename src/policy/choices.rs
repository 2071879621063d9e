//! The options that take one of a few words, and the tool's user.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{VariantArray, VariantNames};

use super::units::deserialize_scalar;

/// Which of the host's files the tool sees.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum View {
    /// Packaged programs and their public data.
    #[default]
    System,
    /// The program and what its loader needs.
    Minimal,
}

/// Whether the tool gets a fresh `/proc`. It never gets the host's.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ProcMode {
    /// Where the kernel permits it.
    #[default]
    Auto,
    /// Fail where the kernel does not permit it.
    On,
    /// Never.
    Off,
}

/// Whether Landlock backs up the mounts.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum LandlockMode {
    /// All that this kernel enforces, from ABI 2 up.
    #[default]
    Auto,
    /// Fail below ABI 2.
    Require,
    /// Never.
    Off,
}

/// Who may enforce the memory and process budgets.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, VariantArray, VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum BudgetMode {
    /// A cgroup where one is available, and the watchdog elsewhere.
    #[default]
    Auto,
    /// Fail without a cgroup.
    Require,
}

/// Who a root caller's tool is on the host. Written `UID:GID`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    /// The user id.
    pub uid: u32,
    /// The only group id.
    pub gid: u32,
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl FromStr for User {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = |part: &str| part.trim().parse().ok().filter(|id| *id != u32::MAX);
        text.split_once(':')
            .and_then(|(uid, gid)| Some(Self { uid: id(uid)?, gid: id(gid)? }))
            .ok_or(format!("{text:?} is not UID:GID in numbers, such as 1000:1000"))
    }
}

fn parse_word<T: Copy + VariantArray + VariantNames>(text: &str) -> Result<T, String> {
    let names = <T as VariantNames>::VARIANTS;
    let index = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    index
        .map(|index| <T as VariantArray>::VARIANTS[index])
        .ok_or_else(|| format!("{text:?} is not one of: {}", names.join(", ")))
}

macro_rules! from_word {
    ($($choice:ty),*) => {$(
        impl FromStr for $choice {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                parse_word(text)
            }
        }
    )*};
}

macro_rules! serde_as_text {
    ($($value:ty),*) => {$(
        impl Serialize for $value {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> Deserialize<'de> for $value {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_scalar(deserializer, Self::from_str)
            }
        }
    )*};
}

from_word!(View, ProcMode, LandlockMode, BudgetMode);
serde_as_text!(View, ProcMode, LandlockMode, BudgetMode, User);
