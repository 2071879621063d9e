//! `batch`: one sandbox for each file, in parallel.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use pdfx_sandbox::internal::{Context, WORK};
use pdfx_sandbox::task::{Done, Input, Ran, Report, Streams, Task};
use pdfx_sandbox::{ErrorKind, Replace, Result, Wanted};
use serde::Serialize;

use crate::options::{ConnectArgs, FileArgs, Parallelism, PolicyArgs};
use crate::report::ReportFile;
use crate::{interrupt, say, usage};

const SOME_FAILED: u8 = 1;
const GLOB_CHARACTERS: &[u8] = b"*?[{";

#[derive(clap::Args)]
pub struct Args {
    /// The files; a folder stands for the files directly in it
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    each: Vec<PathBuf>,
    /// The program and its arguments. {} is the file's path under /work, and {stem} its name without the extension
    #[arg(required = true, last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    parallelism: Parallelism,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Line<'a> {
    input: std::borrow::Cow<'a, str>,
    #[serde(flatten)]
    report: Report<'a>,
}

pub fn main(args: &Args) -> Result<u8> {
    let started = Instant::now();
    let report =
        args.files.report.as_deref().map(|path| ReportFile::create(path, None)).transpose()?;
    let prepare = || -> Result<_> {
        let shared = args.files.inputs()?;
        let tasks = files(&args.each)?
            .iter()
            .map(|file| task(args, file, &shared))
            .collect::<Result<Vec<_>>>()?;
        refuse_collisions(&tasks)?;
        interrupt::listen(interrupt::block()?, || ())?;
        let workers = args.parallelism.workers().min(tasks.len());
        let local = || args.policy.builder_for_many()?.build();
        Ok((tasks, workers, args.connect.executor(&args.policy, local)?))
    };
    let (tasks, workers, executor) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => {
            let done = Done::from(error);
            crate::report::tell(&done);
            return report
                .map_or(Ok(()), |file| file.write(&done.report()))
                .map(|()| done.exit_status());
        }
    };

    let (next, succeeded) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // It draws only on a terminal. The lock keeps each job's output in one piece.
    let progress = Mutex::new(ProgressBar::new(tasks.len() as u64));
    let work = || -> Result<()> {
        while let Some(task) = tasks
            .get(next.fetch_add(1, Ordering::Relaxed))
            .filter(|_| interrupt::status().is_none())
        {
            let done = executor.perform(task, Streams::Capture, &interrupt::ALL);
            succeeded.fetch_add(usize::from(done.exit_status() == 0), Ordering::Relaxed);
            let progress = progress.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            let line = Line { input: task.inputs[0].path.to_string_lossy(), report: done.report() };
            let told = report
                .iter()
                .try_for_each(|file| file.write(&line))
                .and_then(|()| tell(&progress, task, &done));
            told.inspect_err(|_| interrupt::stop_all(libc::SIGPIPE, Duration::ZERO))?;
            progress.inc(1);
        }
        Ok(())
    };
    crate::in_parallel(workers, work)?;

    let progress = progress.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
    let (ran, succeeded) = (progress.position() as usize, succeeded.into_inner());
    progress.finish_and_clear();
    let skipped = if ran < tasks.len() {
        format!(", {} not started", tasks.len() - ran)
    } else {
        String::new()
    };
    say(
        format_args!(
            "{succeeded} succeeded, {} failed{skipped}, in {:.1?}",
            ran - succeeded,
            started.elapsed()
        ),
        None,
    );
    Ok(interrupt::status().unwrap_or(if succeeded == tasks.len() { 0 } else { SOME_FAILED }))
}

fn tell(progress: &ProgressBar, task: &Task, done: &Done) -> Result<()> {
    let file = &task.inputs[0].path;
    let is_silent = |outcome: &Ran| outcome.stdout.is_empty() && outcome.stderr.is_empty();
    if done.exit_status() == 0 && done.outcome.as_ref().is_some_and(is_silent) {
        return Ok(());
    }
    progress.suspend(|| {
        if let Some(outcome) = &done.outcome {
            crate::print(&outcome.stdout)?;
            let _ = std::io::stderr().write_all(&outcome.stderr);
            if !outcome.success() {
                say(format_args!("{file:?}: {outcome}"), outcome.hint());
            }
        }
        done.error.iter().for_each(|error| say(format_args!("{file:?}: {error}"), error.hint()));
        Ok(())
    })
}

fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let mut entries = entries.cannot_at(ErrorKind::Input, "list", path)?;
        entries.retain(|entry| {
            !entry.file_name().as_bytes().starts_with(b".")
                && entry.file_type().is_ok_and(|kind| kind.is_file())
        });
        entries.sort_by_cached_key(std::fs::DirEntry::file_name);
        files.extend(entries.iter().map(std::fs::DirEntry::path));
    }
    if files.is_empty() { Err(usage("--each names no file")) } else { Ok(files) }
}

fn task(args: &Args, file: &Path, shared: &[Input]) -> Result<Task> {
    let input = Input::under_base_name(file)?;
    let (name, stem) = (input.name.as_os_str(), input.name.file_stem().unwrap_or_default());
    let inside = Path::new(WORK).join(name);
    // At the start of an argument, a name such as `-v`, `@list` or `pdf:x` would not be a path.
    let is_plain = stem.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric)
        && !stem.as_bytes().contains(&b':');
    let argument = |template: &OsString| {
        let prefix = if !is_plain && template.as_bytes().starts_with(b"{stem}") {
            format!("{WORK}/")
        } else {
            String::new()
        };
        [prefix.into(), fill(template, inside.as_os_str(), stem)].join(OsStr::new(""))
    };
    let output = |template: &OsString| {
        let escaped = |text: &OsStr| {
            OsString::from(globset::escape(&text.to_string_lossy()).replace('\\', "\\\\"))
        };
        match fill(template, "".as_ref(), "".as_ref())
            .as_bytes()
            .iter()
            .any(|byte| GLOB_CHARACTERS.contains(byte))
        {
            true => Wanted::parse(fill(template, &escaped(name), &escaped(stem))),
            false => Wanted::literal(fill(template, name, stem)),
        }
    };
    Ok(Task {
        // The program is never a template: a file's name must not choose what is run.
        command: args.command[..1]
            .iter()
            .cloned()
            .chain(args.command[1..].iter().map(argument))
            .collect(),
        outputs: args.files.outputs(output)?,
        inputs: [input.clone()].into_iter().chain(shared.iter().cloned()).collect(),
        output_dir: args.files.output_dir.clone(),
        replace: args.files.replace(),
    })
}

/// In one pass, so that a file's name is never read as a template.
fn fill(template: &OsStr, path: &OsStr, stem: &OsStr) -> OsString {
    let (mut rest, mut filled) = (template.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let marks = [(&b"{}"[..], path), (b"{stem}", stem)];
        let (text, after) = marks
            .iter()
            .find_map(|(mark, text)| Some((text.as_bytes(), rest.strip_prefix(*mark)?)))
            .unwrap_or(rest.split_at(1));
        filled.extend(text);
        rest = after;
    }
    OsString::from_vec(filled)
}

fn refuse_collisions(tasks: &[Task]) -> Result<()> {
    let file = |index: usize| &tasks[index].inputs[0].path;
    let collision = |one: usize, other: usize, name: &Path| {
        Err(usage(format!("{:?} and {:?} would both use {name:?}", file(one), file(other)))
            .with_hint("put {stem} or {} in each output's name, and run files of the same name into separate folders"))
    };
    // An output must not replace another job's input either.
    let folder = tasks.first().and_then(|task| task.output_dir.canonicalize().ok());
    let in_folder = |index: usize| {
        Some((
            file(index).canonicalize().ok()?.strip_prefix(folder.as_ref()?).ok()?.to_owned(),
            index,
        ))
    };
    let mut owners: BTreeMap<PathBuf, usize> =
        (0..tasks.len()).filter(|_| !tasks[0].outputs.is_empty()).filter_map(in_folder).collect();
    let mut replacing = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        for output in &task.outputs {
            let name = output.as_path();
            if let Some(other) = owners.insert(name.into(), index).filter(|other| *other != index) {
                return collision(other, index, name);
            }
            // Without --overwrite, patterns that overlap end in an error for one file, and lose nothing.
            if output.is_pattern() && task.replace == Replace::Always {
                let start = name
                    .as_os_str()
                    .as_bytes()
                    .split(|byte| b"*?".contains(byte))
                    .next()
                    .unwrap_or_default();
                replacing.push((start, index, name));
            }
        }
    }
    replacing.sort();
    let overlap = replacing.windows(2).find(|pair| {
        pair[0].1 != pair[1].1 && !pair[0].0.is_empty() && pair[1].0.starts_with(pair[0].0)
    });
    overlap.map_or(Ok(()), |pair| collision(pair[0].1, pair[1].1, pair[0].2))
}
