//! One line of `serve`'s input.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use pdfx_sandbox::task::{self, Task};
use pdfx_sandbox::{Error, ErrorKind, Replace, Result, Wanted};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const MAX_LINE_BYTES: usize = 1 << 20;
/// How far into a longer line its id is looked for.
const MAX_SEARCH_BYTES: u64 = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Any JSON, kept as it was written: a number may have more digits than a float.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Id(Box<RawValue>);

impl PartialEq for Id {
    /// A string may be escaped in several ways.
    fn eq(&self, other: &Self) -> bool {
        let text = |id: &Self| {
            serde_json::from_str::<String>(id.0.get()).map_err(|_| id.0.get().to_owned())
        };
        text(self) == text(other)
    }
}

/// A line of which only the id has been read, so that even a refusal can be matched to it.
#[derive(Debug, Default)]
pub struct Line {
    pub id: Id,
    cancel: Option<Id>,
    keys: usize,
    /// Whether it is one JSON object and nothing else.
    is_whole: bool,
    /// `None` if it was too long.
    text: Option<Vec<u8>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    command: Vec<String>,
    #[serde(default)]
    inputs: Vec<Input>,
    #[serde(default)]
    outputs: Vec<String>,
    #[serde(default, alias = "optional-outputs")]
    optional_outputs: Vec<String>,
    #[serde(alias = "output-dir")]
    output_dir: Option<PathBuf>,
    #[serde(default)]
    overwrite: bool,
    stdin: Option<String>,
    #[serde(alias = "stdin-base64")]
    stdin_base64: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub policy: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an input must be a path, or an object with \"path\" and \"name\""
)]
enum Input {
    Path(PathBuf),
    Named { path: PathBuf, name: Option<PathBuf> },
}

fn bad(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, format!("bad request: {problem}"))
}

impl Line {
    /// The next line that is not blank.
    pub fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        let (mut line, mut text) = (Self::default(), Vec::new());
        let mut is_cut = false;
        while !is_cut && text.trim_ascii().is_empty() {
            text.clear();
            // Room for the line end, and one byte to show that a line is too long.
            if input.take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut text)? == 0 {
                return Ok(None);
            }
            is_cut = text.len() > MAX_LINE_BYTES && !text.ends_with(b"\n");
        }
        let start = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        // What was read before a syntax error stays. `request` reports the error.
        if is_cut {
            let whole = start.chain(RestOfLine(&mut *input).take(MAX_SEARCH_BYTES));
            let _ = serde_json::Deserializer::from_reader(io::BufReader::new(whole))
                .deserialize_map(&mut line);
            input.skip_until(b'\n')?;
        } else {
            let start = start.trim_ascii_end();
            let mut json = serde_json::Deserializer::from_slice(start);
            line.is_whole = json.deserialize_map(&mut line).and_then(|()| json.end()).is_ok();
            line.text = (start.len() <= MAX_LINE_BYTES).then(|| start.into());
        }
        Ok(Some(line))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let ids = self.cancel.iter().chain([&self.id]).map(|id| id.0.get().len());
        self.text.as_ref().map_or(0, Vec::len) + ids.sum::<usize>()
    }

    /// The id in `{"cancel": ID}`.
    pub fn cancels(&self) -> Option<&Id> {
        self.cancel.as_ref().filter(|_| self.is_whole && self.keys == 1)
    }

    pub fn request(&self) -> Result<Request> {
        let text = self.text.as_ref().ok_or_else(|| {
            bad("the line is longer than 1 MiB").with_hint("pass data as files, in \"inputs\"")
        })?;
        let mut fields: Map<String, Value> = serde_json::from_slice(text).map_err(bad)?;
        if self.cancel.is_some() {
            return Err(bad("\"cancel\" stands alone").with_hint("write {\"cancel\": ID}"));
        }
        // PHP writes an empty object as `[]`, and many callers write `null` for what they leave out.
        fields.retain(|key, value| {
            key != "id"
                && !value.is_null()
                && value.as_array().is_none_or(|items| !items.is_empty())
        });
        serde_path_to_error::deserialize(Value::Object(fields)).map_err(bad)
    }
}

impl<'de> Visitor<'de> for &mut Line {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            self.keys += 1;
            match key.as_str() {
                "id" => self.id = fields.next_value()?,
                "cancel" => self.cancel = fields.next_value()?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Ends just before the next line end.
struct RestOfLine<R>(R);

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ready = self.0.fill_buf()?;
        let length =
            (&ready[..memchr::memchr(b'\n', ready).unwrap_or(ready.len())]).read(buffer)?;
        self.0.consume(length);
        Ok(length)
    }
}

impl Request {
    pub fn task(&self) -> Result<Task> {
        let input = |input: &Input| match input {
            Input::Named { path, name: Some(name) } => {
                Ok(task::Input { path: path.clone(), name: name.clone() })
            }
            Input::Named { path, .. } | Input::Path(path) => task::Input::under_base_name(path),
        };
        let optional = self.optional_outputs.iter().map(|name| Ok(Wanted::parse(name)?.optional()));
        Ok(Task {
            inputs: self.inputs.iter().map(input).collect::<Result<_>>()?,
            command: self.command.iter().map(Into::into).collect(),
            outputs: self
                .outputs
                .iter()
                .map(Wanted::parse)
                .chain(optional)
                .collect::<Result<_>>()?,
            output_dir: self.output_dir.clone().unwrap_or(".".into()),
            replace: match &self.output_dir {
                _ if self.overwrite => Replace::Always,
                Some(_) => Replace::Named,
                // All requests share the default folder, so a file there may be another's output.
                None => Replace::Never,
            },
        })
    }

    pub fn stdin(&self) -> Result<Option<Vec<u8>>> {
        match (&self.stdin, &self.stdin_base64) {
            (Some(_), Some(_)) => Err(bad("it has both \"stdin\" and \"stdin_base64\"")),
            (text, None) => Ok(text.clone().map(Into::into)),
            // Ruby and the `base64` program break lines.
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded.replace(['\r', '\n'], ""))
                .map(Some)
                .map_err(|error| bad(format_args!("stdin_base64: {error}"))),
        }
    }
}
