//! What is to be done with any input: its command, its outputs, and where they go.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use pdfx_sandbox::task::{Context, Done, Input, Ran, Task};
use pdfx_sandbox::{ErrorKind, Replace, Result, Wanted};
use serde::{Deserialize, Serialize};

use super::shard::Shard;
use super::template::{self, Output};
use super::{Args, digest};
use crate::usage;

pub struct Plan {
    pub outputs: Vec<Output>,
    pub overwrite: bool,
    pub recipe: Recipe,
    command: Vec<OsString>,
    pub shared: Vec<Input>,
    ok_status: Vec<u8>,
    shard: Option<Shard>,
    output_dir: PathBuf,
    current_dir: PathBuf,
    /// With `-r`, the absolute folder that `output_dir` mirrors.
    mirrored: Option<PathBuf>,
}

/// Digests of the options, by which `--resume` sees that they have changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub command: String,
    pub outputs: String,
    pub policy: String,
}

/// By which `--resume` sees that an input has changed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    bytes: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { bytes: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl Stamp {
    /// `None` for all but a plain file.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).as_ref().map(Self::from)
    }
}

/// The stamp of a file, or the names and stamps of all that a folder holds, as text.
fn stamps_below(path: &Path) -> Vec<u8> {
    let entries = BTreeSet::from_iter(
        path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()),
    );
    let below = entries.iter().flat_map(|entry| {
        let stamps = if entry.is_symlink() { Vec::new() } else { stamps_below(entry) };
        [name(entry).as_bytes(), &stamps].concat()
    });
    pdfx_sandbox::task::json_line(&Stamp::of(path)).into_iter().chain(below).collect()
}

impl Plan {
    /// `policy` is any text that changes when the jobs' policy does.
    pub fn new(args: &Args, policy: &str) -> Result<Self> {
        let current_dir =
            std::env::current_dir().cannot(ErrorKind::Usage, "find the current folder")?;
        let templates = args.files.outputs(|name| Wanted::literal(name))?;
        let outputs: Vec<_> = templates.iter().map(Output::new).collect();
        if args.shard.is_some() && outputs.iter().any(Output::is_same_for_all) {
            return Err(usage("with --shard, each output's name needs {stem} or {}")
                .with_hint("one share cannot see that another has used a name"));
        }
        let mirrored = args.recursive.then(|| match args.from {
            Some(_) => current_dir.clone(),
            None => common_folder(&current_dir, &args.each),
        });
        let shared = args.files.inputs()?;
        let places = [Some(absolute(&current_dir, &args.files.output_dir())), mirrored.clone()];
        Ok(Self {
            recipe: Recipe::new(args, policy, &shared, &outputs, &places),
            outputs,
            overwrite: args.files.replace() == Replace::Always,
            command: args.command.clone(),
            shared,
            ok_status: args.ok_status.clone(),
            shard: args.shard,
            output_dir: args.files.output_dir(),
            current_dir,
            mirrored,
        })
    }

    pub fn absolute(&self, path: &Path) -> PathBuf {
        absolute(&self.current_dir, path)
    }

    /// The same for `a/b`, `./a/b` and the absolute path.
    pub fn key(&self, path: &Path) -> u64 {
        digest::private(self.absolute(path).as_os_str())
    }

    pub fn is_in_share(&self, input: &Path) -> bool {
        self.shard.is_none_or(|shard| shard.holds(&self.subfolder(input), input))
    }

    /// Where the outputs of `input` go.
    pub fn folder(&self, input: &Path) -> PathBuf {
        self.output_dir.iter().chain(&self.subfolder(input)).collect()
    }

    /// The paths of the outputs that are not patterns.
    pub fn literal_paths(&self, input: &Path) -> impl Iterator<Item = PathBuf> {
        let literal = self.outputs.iter().filter(|output| !output.is_pattern());
        literal.map(move |output| self.folder(input).join(output.name(name(input))))
    }

    pub fn task(&self, input: &Path, output_dir: &Path) -> Result<Task> {
        let input = Input::under_base_name(input)?;
        let name = input.name.as_os_str();
        let arguments = self.command[1..].iter().map(|word| template::argument(word, name));
        Ok(Task {
            // The program is never a template: a file's name must not choose what is run.
            command: self.command[..1].iter().cloned().chain(arguments).collect(),
            outputs: self
                .outputs
                .iter()
                .map(|output| output.wanted(name))
                .collect::<Result<_>>()?,
            inputs: [input].into_iter().chain(self.shared.iter().cloned()).collect(),
            output_dir: output_dir.into(),
            replace: Replace::Never,
        })
    }

    pub fn is_success(&self, done: &Done) -> bool {
        let is_ok = |code| code == 0 || self.ok_status.iter().any(|ok| i32::from(*ok) == code);
        done.error.is_none() && done.outcome.as_ref().and_then(Ran::code).is_some_and(is_ok)
    }

    /// A path outside the mirrored folder is mirrored from the root, as `tar` stores it.
    fn subfolder(&self, input: &Path) -> PathBuf {
        let Some(mirrored) = &self.mirrored else { return PathBuf::new() };
        let path = self.absolute(input);
        let folder = path.parent().unwrap_or(&path);
        folder.strip_prefix(mirrored).map_or_else(|_| folder.iter().skip(1).collect(), Into::into)
    }
}

impl Recipe {
    fn new(
        args: &Args,
        policy: &str,
        shared: &[Input],
        outputs: &[Output],
        places: &[Option<PathBuf>],
    ) -> Self {
        let text = |parts: Vec<&[u8]>| format!("{:016x}", digest::stable(parts));
        let stamps: Vec<_> = shared.iter().map(|input| stamps_below(&input.path)).collect();
        let command = (args.command.iter().map(|word| word.as_bytes()))
            .chain(shared.iter().map(|input| input.name.as_os_str().as_bytes()))
            .chain(stamps.iter().map(Vec::as_slice));
        let places = places.iter().flatten().map(|place| place.as_os_str().as_bytes());
        let optional: Vec<_> = outputs.iter().map(|output| u8::from(output.is_optional)).collect();
        Self {
            command: text(command.collect()),
            outputs: text(outputs.iter().map(Output::text).chain(places).collect()),
            policy: text(vec![policy.as_bytes(), &args.ok_status, &optional]),
        }
    }
}

pub fn name(input: &Path) -> &OsStr {
    input.file_name().unwrap_or_default()
}

/// By the names alone, so that a tree is mirrored as it was spelled, links included.
fn absolute(current_dir: &Path, path: &Path) -> PathBuf {
    let mut resolved = current_dir.to_owned();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved
}

/// The deepest folder that is, or holds, each of `paths`.
fn common_folder(current_dir: &Path, paths: &[PathBuf]) -> PathBuf {
    let folders = paths.iter().map(|path| match path.is_dir() {
        true => absolute(current_dir, path),
        false => absolute(current_dir, &path.join("..")),
    });
    let common = |one: PathBuf, other: PathBuf| {
        one.iter().zip(&other).take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
    };
    folders.reduce(common).unwrap_or_default()
}
