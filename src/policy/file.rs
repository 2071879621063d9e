//! Policy files: TOML with the flags' names.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::value::MapDeserializer;
use toml::de::{DeTable, Deserializer};

use super::Policy;
use crate::error::{Context, Error, ErrorKind, Result};

const MAX_BYTES: u64 = 1 << 20;

impl Policy {
    /// Reads a policy file of at most 1 MiB. Relative paths in it are relative to the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file_with_keys(path.as_ref()).map(|(policy, _)| policy)
    }

    /// Also returns the keys that the file sets, even to their defaults.
    #[doc(hidden)]
    pub fn from_file_with_keys(path: &Path) -> Result<(Self, Vec<String>)> {
        let mut bytes = Vec::new();
        let absolute = File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .and_then(|_| std::path::absolute(path))
            .cannot_at(ErrorKind::InvalidPolicy, "read the policy file", path)?;
        let invalid = |problem| {
            Error::new(ErrorKind::InvalidPolicy, format!("policy file {path:?}{problem}"))
        };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(invalid(" is larger than 1 MiB".into()));
        }
        let text =
            str::from_utf8(&bytes).map_err(|error| invalid(format!(" is not UTF-8: {error}")))?;
        let (mut policy, keys) = parse(text).map_err(|problem| invalid(format!(", {problem}")))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        // As `/dev/stdin` and a shell's `<(command)` name it, the file has no folder of its own.
        let is_descriptor = ["/dev", "/dev/fd", "/proc/self/fd"].iter().any(|it| folder == *it);
        policy.anchor((!is_descriptor).then_some(folder));
        Ok((policy, keys))
    }

    /// Reads the text of a policy file.
    pub fn from_toml(text: &str) -> Result<Self> {
        parse(text)
            .map(|(policy, _)| policy)
            .map_err(|problem| Error::new(ErrorKind::InvalidPolicy, format!("policy, {problem}")))
    }

    /// Puts the caller's home folder for a leading `~`. Other shell syntax there is refused, as
    /// such a path would name nothing.
    pub(crate) fn expand_home(path: &Path) -> Result<PathBuf, &'static str> {
        let home = || callers_home().filter(|home| home.is_absolute());
        match (path.strip_prefix("~"), path.as_os_str().as_encoded_bytes()) {
            (Ok(rest), _) => match home().ok_or("the caller has no home folder")?.join(rest) {
                all if all == *"/" => {
                    Err("the caller's home is /, which holds every file; set HOME")
                }
                path => Ok(path),
            },
            (_, [b'~' | b'$', ..]) => Err("only ~/ is expanded; write the full path"),
            _ => Ok(path.into()),
        }
    }

    /// Fails if `key` is not a policy key, and names the nearest one that is.
    #[doc(hidden)]
    pub fn check_key(key: &str) -> Result<(), String> {
        let keys = keys();
        if keys.contains(&key) {
            return Ok(());
        }
        let typed: String = key.chars().take(64).collect();
        let likeness =
            |known: &&&str| (strsim::jaro_winkler(&typed.to_lowercase(), known) * 1e6) as u32;
        let nearest = keys.iter().filter(|known| !known.contains('_')).max_by_key(likeness);
        Err(format!("unknown key {typed:?}; the nearest valid key is {:?}", nearest.unwrap_or(&"")))
    }
}

/// `HOME`, or else this user's entry in `/etc/passwd`. `std::env::home_dir` can load a module of the
/// C library's, which crashes a statically linked program.
pub fn callers_home() -> Option<PathBuf> {
    let listed = || {
        let (users, uid) = (std::fs::read("/etc/passwd").ok()?, rustix::process::getuid());
        let (users, uid) = (String::from_utf8_lossy(&users), uid.as_raw().to_string());
        let own = users.lines().find(|user| user.split(':').nth(2) == Some(&uid))?;
        own.split(':').nth(5).map(PathBuf::from)
    };
    std::env::var_os("HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(listed)
}

fn parse(text: &str) -> Result<(Policy, Vec<String>), String> {
    let at = |span: Option<Range<usize>>, message: &str| {
        let start = span.map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
        format!("line {line}: {message}")
    };
    let located = |error: toml::de::Error| at(error.span(), error.message());
    let table = DeTable::parse(text).map_err(located)?;
    let mut keys = Vec::new();
    for key in table.get_ref().keys() {
        Policy::check_key(key.get_ref()).map_err(|problem| at(Some(key.span()), &problem))?;
        keys.push(key.get_ref().to_string());
    }
    let mut policy = Policy::deserialize(Deserializer::from(table)).map_err(located)?;
    for path in policy.paths_mut() {
        *path = Policy::expand_home(path).map_err(|why| {
            let quoted = ['"', '\''].map(|quote| format!("{quote}{}{quote}", path.display()));
            let start = quoted.iter().find_map(|quoted| text.find(quoted));
            at(start.map(|start| start..start), &format!("{path:?}: {why}"))
        })?;
    }
    Ok((policy, keys))
}

/// The keys that serde accepts, which it lists when it meets an unknown one.
fn keys() -> &'static [&'static str] {
    #[derive(Debug, thiserror::Error)]
    #[error("keys")]
    struct Keys(&'static [&'static str]);
    impl serde::de::Error for Keys {
        fn custom<T>(_: T) -> Self {
            Self(&[])
        }
        fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
            Self(expected)
        }
    }
    let unknown = MapDeserializer::<_, Keys>::new([("", "")].into_iter());
    Policy::deserialize(unknown).err().map_or(&[], |keys| keys.0)
}

/// `env` is written as a list of `NAME[=VALUE]`, or as a table of names and values.
pub mod variables {
    use std::collections::BTreeMap;
    use std::ffi::OsString;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(env: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
        let text: Option<Vec<_>> = env.iter().map(|entry| entry.to_str()).collect();
        text.ok_or_else(|| ser::Error::custom("env is not UTF-8"))?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OsString>, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "env must be a list of \"NAME=VALUE\" or a table of strings and whole numbers"
        )]
        enum Written {
            List(Vec<String>),
            Table(BTreeMap<String, Value>),
        }
        #[derive(Deserialize, strum::Display)]
        #[serde(untagged)]
        enum Value {
            #[strum(to_string = "{0}")]
            Text(String),
            #[strum(to_string = "{0}")]
            Number(i64),
        }
        Ok(match Written::deserialize(from)? {
            Written::List(list) => list.into_iter().map(Into::into).collect(),
            Written::Table(table) => {
                let is_limit = |(name, value): &(&String, &Value)| {
                    matches!(value, Value::Number(_)) && super::keys().contains(&name.as_str())
                };
                if let Some((key, _)) = table.iter().find(is_limit) {
                    return Err(de::Error::custom(format!(
                        "{key:?} would be a variable: move it above [env]"
                    )));
                }
                table.iter().map(|(name, value)| format!("{name}={value}").into()).collect()
            }
        })
    }
}
