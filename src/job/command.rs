//! What to run in a job.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::job::JobState;
use super::running::Running;
use super::start::Start;
use super::stdin_file::PlainFile;
use super::stdio::{Kind, UserEnds};
use super::verdict::Conditions;
use super::{Budgets, Child, Outcome, Stdio};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::explain::Explanation;
use crate::planner::{Blueprint, Program, Watched, rlimits};
use crate::protocol::{self, Exec, Limits, Plan, WORK};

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
    pub(super) job: Arc<JobState>,
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    stdio: [Kind; 3],
    timeout: Option<Duration>,
    /// The future on whose behalf it is started, which may be dropped meanwhile.
    pub(crate) future: Option<Weak<()>>,
    /// Refuse a program that would add files to the view, as a server does for its clients.
    pub(crate) stays_in_view: bool,
    /// The user of the server's client. Nothing that was started for one user serves another.
    pub(crate) client: Option<u32>,
    /// Changes the plan. Such a command cannot start warm.
    pub(crate) layout: Option<Arc<dyn Layout>>,
}

/// Where a command sees the folders of its workspace, if not only under `/work`.
pub trait Layout: std::fmt::Debug + Send + Sync {
    fn apply(&self, plan: &mut Plan) -> Result<()>;

    /// The size of the host's files that it shows in place of a copy.
    fn shown_bytes(&self) -> u64;
}

impl Command {
    pub(super) fn new(job: Arc<JobState>, program: &OsStr) -> Self {
        Self {
            job,
            program: program.into(),
            arguments: Vec::new(),
            variables: Vec::new(),
            directory: None,
            stdio: [Kind::Null, Kind::Capture, Kind::Capture],
            timeout: None,
            future: None,
            stays_in_view: false,
            client: None,
            layout: None,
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

    /// Shortens the job's timeout for this command. With a longer one, the command fails to start.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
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
        let running = self.start_traced()?;
        let explain = running.explainer();
        running.wait().map(explain)
    }

    /// Describes, for people to read, all that running the command would set up.
    pub fn dry_run(&self) -> Result<String> {
        self.job.while_idle(|job| {
            let limits = self.limits(job.workspace.limits)?;
            let (program, Exec { program: path, arguments, environment, .. }) = self.resolve(&job.plans.blueprint, &limits)?;
            let name = |entry: &CString| entry.to_string_lossy().split('=').next().unwrap_or_default().to_owned();
            Ok(format!(
                "program: [{path:?}]\narguments: {arguments:?}\nvariables: {:?}\nbudgets ({}): {limits}\n{}",
                Vec::from_iter(environment.iter().map(name)),
                Budgets::of(&job.backend),
                job.plans.whole(&program, self.layout.as_deref())?,
            ))
        })
    }

    pub(crate) fn start(&self) -> Result<Running> {
        self.launch(&self.stdio, None)
    }

    pub(crate) fn start_traced(&self) -> Result<Running> {
        self.launch(&self.stdio, Some(Watched::LookUps))
    }

    pub(crate) fn start_piped(&self) -> Result<(Running, UserEnds)> {
        let mut stdio = self.stdio.clone();
        let ends = Kind::open_pipes(&mut stdio).cannot(ErrorKind::Stream, "create a pipe")?;
        Ok((self.launch(&stdio, None)?, ends))
    }

    fn launch(&self, stdio: &[Kind; 3], watched: Option<Watched>) -> Result<Running> {
        let started = protocol::now();
        if stdio[1..].iter().any(|kind| matches!(kind, Kind::Bytes(_))) {
            return Err(Error::new(ErrorKind::Usage, "Stdio::bytes is for stdin"));
        }
        self.job.while_idle(|job| {
            let (plans, limits) = (job.plans.clone(), self.limits(job.workspace.limits)?);
            let (program, exec) = self.resolve(&plans.blueprint, &limits)?;
            let stdin = stdio[0].descriptor(rustix::stdio::stdin());
            let stdin = stdin.cannot(ErrorKind::Stream, "read stdin")?;
            let stdin = stdin.and_then(|stdin| PlainFile::new(stdin, job.workspace.input_room()));
            let shown_bytes = self.layout.as_ref().map_or(0, |layout| layout.shown_bytes());
            let conditions = Conditions {
                started,
                limits,
                warm: false,
                ahead: false,
                plans,
                program,
                budgets: Budgets::of(&job.backend),
                given_bytes: shown_bytes
                    .saturating_add(stdin.as_ref().map_or(0, |file| file.bytes)),
            };
            Start { command: self, stdio, watched, exec, stdin, conditions }.in_job(job)
        })
    }

    fn limits(&self, mut limits: Limits) -> Result<Limits> {
        match self.timeout {
            Some(timeout) if timeout > limits.timeout => {
                let message = format!(
                    "a command's timeout of {timeout:?} is longer than its job's {:?}",
                    limits.timeout
                );
                return Err(Error::new(ErrorKind::Usage, message)
                    .with_hint("raise the sandbox's --timeout"));
            }
            shorter => limits.timeout = shorter.unwrap_or(limits.timeout),
        }
        Ok(limits)
    }

    fn resolve(&self, blueprint: &Blueprint, limits: &Limits) -> Result<(Arc<Program>, Exec)> {
        let mut environment = blueprint.files.environment.clone();
        self.variables.iter().try_for_each(|(name, value)| environment.set(name, value))?;
        let program = blueprint.files.program(&self.program, &environment)?;
        if self.stays_in_view && !program.extra.is_empty() {
            return Err(Error::new(
                ErrorKind::ProgramNotFound,
                format!("the program {:?} is not in the view", self.program),
            ));
        }

        // A program finds its own files through a path here, or through the `PATH` that it is given.
        let is_on_path =
            !self.program.as_encoded_bytes().contains(&b'/') && program.extra.is_empty();
        let name = if is_on_path { self.program.clone() } else { program.path.clone().into() };
        let mut arguments = program.leading_arguments.clone().unwrap_or(vec![name]);
        arguments.extend_from_slice(&self.arguments);
        let variables = environment
            .entries(&program.path_folders, self.directory.as_deref().map(Path::as_os_str));
        if arguments.iter().chain(&variables).map(|text| text.len() + 1).sum::<usize>()
            > MAX_COMMAND_BYTES
        {
            return Err(Error::new(
                ErrorKind::Usage,
                "the arguments and variables are longer than 6 MiB together",
            ));
        }
        let exec = Exec {
            program: c_string(program.path.clone().into())?,
            arguments: arguments.into_iter().map(c_string).collect::<Result<_>>()?,
            environment: variables.into_iter().map(c_string).collect::<Result<_>>()?,
            directory: self.directory.clone().unwrap_or(WORK.into()).into(),
            rlimits: rlimits(limits),
        };
        Ok((program, exec))
    }
}

fn c_string(text: OsString) -> Result<CString> {
    CString::new(text.into_vec())
        .map_err(|_| Error::new(ErrorKind::Usage, "an argument or variable holds a NUL byte"))
}
