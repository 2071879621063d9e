//! One line of `serve`'s input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pdfx_sandbox::{Error, ErrorKind, Policy, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

pub const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub command: Vec<String>,
    #[serde(default)]
    pub inputs: Vec<Input>,
    #[serde(default)]
    pub outputs: Vec<String>,
    #[serde(default, alias = "optional-outputs")]
    pub optional_outputs: Vec<String>,
    #[serde(alias = "output-dir")]
    pub output_dir: Option<PathBuf>,
    #[serde(default)]
    pub overwrite: bool,
    pub stdin: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    policy: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an input must be a path, or an object with \"path\" and \"name\""
)]
pub enum Input {
    Path(PathBuf),
    Named { path: PathBuf, name: Option<PathBuf> },
}

fn bad(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, format!("bad request: {problem}"))
}

/// Returns the line's id too, if it has one, so that even a refusal can be matched to it.
pub fn parse(line: &[u8]) -> (Value, Result<Request>) {
    if line.len() > MAX_LINE_BYTES {
        return (
            Value::Null,
            Err(bad("the line is longer than 1 MiB").with_hint("pass data as files, in \"inputs\"")),
        );
    }
    match serde_json::from_slice::<Map<String, Value>>(
        line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line),
    ) {
        Err(error) => (Value::Null, Err(bad(error))),
        Ok(mut fields) => {
            // PHP writes an empty object as `[]`, and many callers write `null` for what they leave out.
            let id = fields.remove("id").unwrap_or_default();
            fields.retain(|_, value| {
                !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
            });
            (id, serde_path_to_error::deserialize(Value::Object(fields)).map_err(bad))
        }
    }
}

impl Request {
    /// `base`, with the request's keys in place of its own. `hide` adds to it.
    pub fn policy(&self, base: &Policy) -> Result<Policy> {
        if self.policy.is_empty() {
            return Ok(base.clone());
        }
        let invalid = |problem: String| {
            Error::new(ErrorKind::InvalidPolicy, format!("bad policy in the request: {problem}"))
        };
        let mut merged = serde_json::to_value(base).map_err(|error| invalid(error.to_string()))?;
        for (key, value) in &self.policy {
            Policy::check_key(key).map_err(invalid)?;
            if !value.is_null() {
                merged[key.replace('_', "-")] = value.clone();
            }
        }
        let mut policy: Policy =
            serde_path_to_error::deserialize(merged).map_err(|error| invalid(error.to_string()))?;
        pdfx_sandbox::internal::anchor(&mut policy, &std::env::current_dir().unwrap_or("/".into()));
        policy.hide.retain(|path| !base.hide.contains(path));
        policy.hide.splice(..0, base.hide.iter().cloned());
        Ok(policy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_stands_for_a_key_that_is_left_out() {
        let line = br#"{"command": ["true"], "env": [], "stdin": null, "policy": {"files": null}}"#;
        let base = Policy::from_toml("files = 7").unwrap();
        assert_eq!(parse(line).1.unwrap().policy(&base).unwrap(), base);
    }
}
