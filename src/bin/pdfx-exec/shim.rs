//! `shim`: writes programs that stand in for tools, and runs them.
//!
//! A shim's `#!` line names this program, so that no shell is started. Its last line holds the
//! arguments for `wrap` as JSON.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Args as _, CommandFactory};
use pdfx_sandbox::task::shim::{MARK, is_shim};
use pdfx_sandbox::task::wire::Text;
use pdfx_sandbox::task::{Context, json_line};
use pdfx_sandbox::{ErrorKind, Result};

use crate::{Cli, usage, wrap};

/// The argument that the `#!` line gives us, before the shim's path.
pub const FLAG: &str = "--shim";
/// The longest `#!` line that every kernel reads whole.
const MAX_FIRST_LINE: usize = 127;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the shims. Put it first on the application's PATH
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A name that is looked up on PATH at each call, or a path
    #[arg(required = true, value_name = "PROGRAM")]
    programs: Vec<OsString>,
    #[command(flatten)]
    options: wrap::Options,
}

pub fn main(args: &Args) -> Result<u8> {
    args.options.check()?;
    let (kind, options) = (ErrorKind::Usage, given_options()?);
    let this = std::env::current_exe().cannot(kind, "find this program's path")?;
    let mut shims = Vec::new();
    for program in &args.programs {
        let name = Path::new(program).file_name();
        let path = args
            .folder
            .join(name.ok_or_else(|| usage(format!("{program:?} is no program's name")))?);
        if path.symlink_metadata().is_ok() && !is_shim(&path) {
            return Err(usage(format!("{path:?} exists, and is no shim"))
                .with_hint("keep shims in a folder of their own"));
        }
        let program = real_program(program)?;
        let words = Vec::from_iter(options.iter().chain([&"--".into(), &program]).map(Text::new));
        shims.push((path, script(this.as_os_str().as_bytes(), &words)));
    }
    fs::create_dir_all(&args.folder).cannot_at(kind, "make", &args.folder)?;
    for (path, script) in shims {
        // An application may be calling the old one.
        let draft = path.with_added_extension(format!("{}.new", std::process::id()));
        let file = File::options().write(true).create_new(true).mode(0o755).open(&draft);
        file.and_then(|mut file| file.write_all(&script))
            .and_then(|()| fs::rename(&draft, &path))
            .cannot_at(kind, "write the shim", &path)?;
    }
    Ok(0)
}

/// The options on this command line, with paths that hold in any folder.
fn given_options() -> Result<Vec<OsString>> {
    let matches = Cli::command().get_matches();
    let Some((_, matches)) = matches.subcommand() else { return Ok(Vec::new()) };
    let mut words = Vec::new();
    for option in wrap::Options::augment_args(clap::Command::new("")).get_arguments() {
        let (id, long) = (option.get_id().as_str(), option.get_long().unwrap_or_default());
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !option.get_action().takes_values() {
            words.push(format!("--{long}").into());
            continue;
        }
        let takes_path = matches.try_get_many::<PathBuf>(id).is_ok();
        for value in matches.get_raw(id).into_iter().flatten() {
            let mut word = OsString::from(format!("--{long}="));
            match takes_path && !Path::new(value).starts_with("~") {
                true => word.push(absolute(value)?),
                false => word.push(value),
            }
            words.push(word);
        }
    }
    Ok(words)
}

fn absolute(path: &OsStr) -> Result<PathBuf> {
    std::path::absolute(path).cannot_at(ErrorKind::Usage, "find", Path::new(path))
}

/// A path that holds in any folder, or a name. The search for a name passes over shims.
pub fn real_program(program: &OsStr) -> Result<OsString> {
    if !program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    if is_shim(program.as_ref()) {
        return Err(usage(format!("{program:?} is a shim")).with_hint("name the tool itself"));
    }
    absolute(program).map(Into::into)
}

fn script(this: &[u8], words: &[Text]) -> Vec<u8> {
    let direct = [b"#!", this, b" ", FLAG.as_bytes()].concat();
    let fits = direct.len() <= MAX_FIRST_LINE && !this.iter().any(u8::is_ascii_whitespace);
    let quoted = Vec::from_iter(this.split(|byte| *byte == b'\'')).join(&b"'\\''"[..]);
    let for_shell = [b"\nexec '", &quoted[..], b"' ", FLAG.as_bytes(), b" \"$0\" \"$@\"\n# "];
    [if fits { &direct } else { &b"#!/bin/sh"[..] }, MARK, &for_shell.concat(), &json_line(&words)]
        .concat()
}

/// The command line that a call of the shim at `path` stands for, up to the tool's arguments.
pub fn command_line(path: &Path) -> Result<Vec<OsString>> {
    let script = fs::read(path).cannot_at(ErrorKind::Usage, "read the shim", path)?;
    let last = script.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let words: Vec<Text> = serde_json::from_slice(last.strip_prefix(b"#").unwrap_or(last))
        .map_err(|error| {
            usage(format!("the shim {path:?} is damaged: {error}"))
                .with_hint("write it again with `pdfx-exec shim`")
        })?;
    let mut line = vec!["pdfx-exec".into(), "wrap".into()];
    // The job sees this folder, where a tool that starts another must not find a shim.
    if let Some(folder) = path.parent().filter(|folder| *folder == Path::new("/usr/local/bin")) {
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        line.extend(entries.filter(|it| is_shim(it)).flat_map(|it| ["--hide".into(), it.into()]));
    }
    line.extend(words.into_iter().map(|word| word.0));
    Ok(line)
}
