//! What to run in a job.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cell::Cell;
use super::job::State;
use super::pool::{Kit, Parked};
use super::running::{Running, Setting};
use super::stdio::{Kind, UserEnds};
use super::{Child, Outcome, Stdio};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::explain::Explanation;
use crate::planner::{Blueprint, Program, WORK};
use crate::protocol::{self, Exec};

/// The most that Linux takes for all arguments and variables together, with its largest stack.
const MAX_COMMAND_BYTES: usize = 6 << 20;

/// A program and its arguments, as in [`std::process::Command`]. No shell is involved.
///
/// ```
/// use pdfx_sandbox::{Sandbox, Stdio};
///
/// let job = Sandbox::builder().build()?.job()?;
/// let outcome = job.command("tr").args(["a-z", "A-Z"]).stdin(Stdio::bytes("quiet")).run()?;
/// assert_eq!(outcome.stdout, b"QUIET");
/// # Ok::<(), pdfx_sandbox::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Command {
    job: Arc<State>,
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    stdio: [Kind; 3],
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracing {
    Off,
    On,
}

impl Command {
    pub(super) fn new(job: Arc<State>, program: &OsStr) -> Self {
        Self {
            job,
            program: program.into(),
            arguments: Vec::new(),
            variables: Vec::new(),
            directory: None,
            stdio: [Kind::Null, Kind::Capture, Kind::Capture],
            timeout: Duration::MAX,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, on top of the sandbox's.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts the tool in this folder of the sandbox. A relative one is under `/work`.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.directory = Some(Path::new(WORK).join(folder));
        self
    }

    /// Where stdin comes from. Default: it is empty.
    pub fn stdin(&mut self, source: impl Into<Stdio>) -> &mut Self {
        self.stdio[0] = source.into().0;
        self
    }

    /// Where stdout goes. Default: into the outcome.
    pub fn stdout(&mut self, sink: impl Into<Stdio>) -> &mut Self {
        self.stdio[1] = sink.into().0;
        self
    }

    /// Where stderr goes. Default: into the outcome.
    pub fn stderr(&mut self, sink: impl Into<Stdio>) -> &mut Self {
        self.stdio[2] = sink.into().0;
        self
    }

    /// Shortens the sandbox's timeout for this command. It cannot lengthen it.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = timeout;
        self
    }

    /// Runs the command to its end. When this returns, none of its processes is alive.
    pub fn run(&mut self) -> Result<Outcome> {
        self.start()?.wait()
    }

    /// Starts the command, with a thread that relays its streams.
    pub fn spawn(&mut self) -> Result<Child> {
        let (running, ends) = self.start_piped()?;
        Child::new(running, ends)
    }

    /// Runs the command, still confined, and finds what it asked for and did not get.
    pub fn explain(&mut self) -> Result<Explanation> {
        let (running, blueprint, program) = self.launch(&self.stdio, Tracing::On)?;
        let mut outcome = running.wait()?;
        let trace = std::mem::take(&mut outcome.trace);
        Ok(Explanation::new(
            outcome,
            &trace,
            &blueprint.policy,
            &blueprint.base.mounts,
            &blueprint.files,
            &program,
        ))
    }

    /// Describes, for people to read, all that running the command would set up.
    pub fn dry_run(&self) -> Result<String> {
        self.job.while_idle(|kit| {
            let (program, exec) = self.resolve(&kit.blueprint)?;
            let Exec { candidates, arguments, environment, .. } = exec;
            let names: Vec<_> = environment.iter().map(|entry| entry.to_string_lossy().split('=').next().unwrap_or_default().to_owned()).collect();
            Ok(format!(
                "program: {candidates:?}\narguments: {arguments:?}\nvariables: {names:?}\nbudgets ({}): {}\n{}",
                super::Budgets::of(&kit.engine),
                kit.blueprint.limits,
                kit.blueprint.plan(&program)?,
            ))
        })
    }

    /// Has this command's sandbox built while the caller goes on to add the inputs.
    #[doc(hidden)]
    pub fn launch_early(&self) -> Result<()> {
        self.job.while_idle(|kit| {
            let (cell, (program, _)) = (kit.launch(None)?, self.resolve(&kit.blueprint)?);
            kit.parked = Some(Parked::Early(cell.furnish(&kit.blueprint, &program)?, program));
            Ok(())
        })
    }

    pub(crate) fn start(&self) -> Result<Running> {
        Ok(self.launch(&self.stdio, Tracing::Off)?.0)
    }

    pub(crate) fn start_piped(&self) -> Result<(Running, UserEnds)> {
        let mut stdio = self.stdio.clone();
        let ends = Kind::open_pipes(&mut stdio).cannot(ErrorKind::Stream, "create a pipe")?;
        Ok((self.launch(&stdio, Tracing::Off)?.0, ends))
    }

    fn launch(
        &self,
        stdio: &[Kind; 3],
        tracing: Tracing,
    ) -> Result<(Running, Arc<Blueprint>, Arc<Program>)> {
        let started = protocol::now();
        if stdio[1..].iter().any(|kind| matches!(kind, Kind::Bytes(_))) {
            return Err(Error::new(ErrorKind::Usage, "Stdio::bytes is for stdin"));
        }
        self.job.while_idle(|kit| {
            let blueprint = kit.blueprint.clone();
            let (program, exec) = self.resolve(&blueprint)?;
            let (cell, warm) = cell_for(kit, &program, tracing)?;
            let mut limits = blueprint.limits;
            limits.timeout = limits.timeout.min(self.timeout);
            let (job, path) = (&self.job.span, &program.path);
            let span = tracing::info_span!(parent: job, "command", program = ?path, warm);
            let budgets = super::Budgets::of(&kit.engine);
            let setting =
                Setting { started, limits, warm, blueprint: blueprint.clone(), budgets, span };
            let before = kit.workspace.begin()?;
            let running = Running::begin(self.job.clone(), cell, &exec, stdio, before, setting)?;
            Ok((running, blueprint, program))
        })
    }

    fn resolve(&self, blueprint: &Blueprint) -> Result<(Arc<Program>, Exec)> {
        let mut environment = blueprint.files.environment.clone();
        self.variables.iter().try_for_each(|(name, value)| environment.set(name, value))?;
        let program = blueprint.files.program(&self.program, &environment)?;

        // A program finds its own files through a path here, or through the `PATH` that it is given.
        let is_on_path =
            !self.program.as_encoded_bytes().contains(&b'/') && program.extra.is_empty();
        let name = if is_on_path { self.program.clone() } else { program.path.clone().into() };
        let mut arguments = program.leading_arguments.clone().unwrap_or(vec![name]);
        arguments.extend_from_slice(&self.arguments);
        let variables = environment
            .entries(&program.own_folders, self.directory.as_deref().map(Path::as_os_str));
        if arguments.iter().chain(&variables).map(|text| text.len() + 1).sum::<usize>()
            > MAX_COMMAND_BYTES
        {
            return Err(Error::new(
                ErrorKind::Usage,
                "the arguments and variables are longer than 6 MiB together",
            ));
        }
        let exec = Exec {
            candidates: c_strings(vec![program.path.clone().into()])?,
            arguments: c_strings(arguments)?,
            environment: c_strings(variables)?,
            directory: self.directory.clone().map(Into::into),
        };
        Ok((program, exec))
    }
}

/// The job's parked sandbox if it suits, or else a new one, and whether it is warm.
fn cell_for(kit: &mut Kit, program: &Arc<Program>, tracing: Tracing) -> Result<(Cell, bool)> {
    match kit.parked.take().filter(|_| tracing == Tracing::Off) {
        Some(Parked::Early(cell, meant)) if Arc::ptr_eq(&meant, program) => Ok((cell, false)),
        Some(Parked::Warm(cell, expiry))
            if kit.blueprint.files.suits_any_sandbox(program)
                && Instant::now() < expiry
                && cell.is_parked() =>
        {
            Ok((cell, true))
        }
        _ => {
            let traced = (tracing == Tracing::On).then(|| kit.blueprint.traced_filter());
            Ok((kit.launch(traced.transpose()?)?.furnish(&kit.blueprint, program)?, false))
        }
    }
}

fn c_strings(texts: Vec<OsString>) -> Result<Vec<CString>> {
    let strings: Result<_, _> =
        texts.into_iter().map(|text| CString::new(text.into_vec())).collect();
    strings.map_err(|_| Error::new(ErrorKind::Usage, "an argument or variable holds a NUL byte"))
}
