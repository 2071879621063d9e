//! Runs document tools on untrusted files, in a sandbox.

// Only glibc gives Rust the arguments without its own `main`.
#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

mod batch;
mod bwrap;
mod check;
mod explain;
mod interrupt;
mod options;
mod prlimit;
mod report;
mod run;
mod serve;
mod shim;
mod status;
mod wrap;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;

use clap::{CommandFactory, Parser};
use pdfx_sandbox::task::units::{Switch, Unit};
use pdfx_sandbox::task::{Context, usage};
use pdfx_sandbox::{Error, ErrorKind, Result};

/// Run a document tool on untrusted files, in a sandbox.
///
/// The tool sees packaged programs and its own job folder, /work, and nothing else: no application
/// source, secrets, other jobs or network. Its time, memory and disk are bounded.
#[derive(Parser)]
#[command(name = "pdfx-exec", version, after_help = EXAMPLE, defer = true)]
enum Cli {
    /// Run one program
    #[command(after_help = EXAMPLE)]
    Run(run::Args),
    /// Run a command line that has the host's paths, with only the files that it names
    Wrap(wrap::Args),
    /// Write programs that stand in for tools on PATH, and run them through wrap
    Shim(shim::Args),
    /// Run one program, and list the paths and syscalls that it did not get
    Explain(run::JobArgs),
    /// Run a program on each of many files, in parallel, each in its own sandbox
    Batch(batch::Args),
    /// Take jobs from clients on a Unix socket, or as JSON Lines on stdin
    Serve(serve::Args),
    /// Show what a server is doing, and fail if it does not answer
    Status(status::Args),
    /// Test whether this host can run the sandbox, and say what to fix
    Check(check::Args),
    /// Run a bubblewrap command line, as does a link named bwrap
    #[command(disable_help_flag = true)]
    Bwrap(Foreign),
    /// Run a prlimit command line, as does a link named prlimit
    #[command(disable_help_flag = true)]
    Prlimit(Foreign),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Man { folder: std::path::PathBuf },
}

#[derive(clap::Args)]
struct Foreign {
    /// That program's options, then a command. --help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

const EXAMPLE: &str = "Example:\n  pdfx-exec run -i upload.pdf -o upload.txt -- pdftotext upload.pdf\n\n\
    Exit status: the tool's own; 128+N for signal N; 123 if an output is missing or unsafe; 124 for a\n\
    limit; 125 for bad usage or a failed sandbox; 126 or 127 if the program cannot be run or found.";

#[cfg(all(target_env = "gnu", not(test)))]
pdfx_sandbox::c_main!(pdfx_sandbox::internal::run_program(exit_status));

#[cfg(any(not(target_env = "gnu"), test))]
fn main() -> std::process::ExitCode {
    exit_status().into()
}

fn exit_status() -> u8 {
    pdfx_sandbox::Error::name_flags();
    if let Some(status) = stand_in() {
        return status;
    }
    let status = command_line().and_then(|line| match parse(line) {
        Ok(cli) => dispatch(cli),
        Err(error) => {
            report::write_usage_error(&error);
            Ok(check::usage_status(&error))
        }
    });
    status.inspect_err(complain).unwrap_or(check::SANDBOX_FAILED)
}

fn parse(line: Vec<OsString>) -> Result<Cli, clap::Error> {
    if let [_, subcommand, words @ ..] = &line[..]
        && subcommand == "run"
        && let Some(args) = run::Args::from_plain(words)
    {
        return Ok(Cli::Run(args));
    }
    check_switches(&line)?;
    Cli::try_parse_from(line)
}

/// `--network false -- tool` would run `false`, with the network on.
fn check_switches(line: &[OsString]) -> Result<(), clap::Error> {
    for (at, [flag, value, _]) in line.array_windows().enumerate() {
        let (flag, value) = (flag.to_string_lossy(), value.to_string_lossy());
        let lacks_program =
            |error: clap::Error| error.kind() == clap::error::ErrorKind::MissingRequiredArgument;
        // After the program, the same words are the tool's.
        if ["--in-memory", "--network", "--loopback", "--allow-exec"].contains(&&*flag)
            && Switch::parse(&value).is_ok()
            && Cli::try_parse_from(&line[..=at]).is_err_and(lacks_program)
        {
            let message = format!("{value:?} would be taken for the program: write {flag}={value}");
            return Err(Cli::command().error(clap::error::ErrorKind::NoEquals, message));
        }
    }
    Ok(())
}

/// Our own, or the one that a shim stands for.
fn command_line() -> Result<Vec<OsString>> {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag, path, arguments @ ..] if flag == shim::FLAG => {
            Ok([&shim::command_line(path.as_ref())?, arguments].concat())
        }
        own => Ok(own.into()),
    }
}

/// Acts as the program that the link or the first argument names. It comes before clap, which would
/// add to every launch and swallow a `--`.
fn stand_in() -> Option<u8> {
    let by_name = |name: &OsStr| match name.to_str()? {
        "bwrap" => Some(bwrap::main as fn(Vec<OsString>) -> u8),
        "prlimit" => Some(prlimit::main as _),
        _ => None,
    };
    let mut arguments = std::env::args_os();
    let link = Path::new(&arguments.next()?).file_name().and_then(by_name);
    let main = link.or_else(|| by_name(&arguments.next()?))?;
    Some(main(arguments.collect()))
}

fn dispatch(cli: Cli) -> Result<u8> {
    match cli {
        Cli::Run(args) => run::main(&args),
        Cli::Wrap(args) => wrap::main(args),
        Cli::Shim(args) => shim::main(&args),
        Cli::Explain(args) => explain::main(&args),
        Cli::Batch(args) => batch::main(&args),
        Cli::Serve(args) => serve::main(&args),
        Cli::Status(args) => status::main(&args),
        Cli::Check(args) => Ok(check::main(&args)),
        Cli::Bwrap(foreign) => Ok(bwrap::main(foreign.arguments)),
        Cli::Prlimit(foreign) => Ok(prlimit::main(foreign.arguments)),
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pdfx-exec", &mut script);
            // For bash, clap_complete spells the hyphen in our name two ways, and no case matches.
            let script =
                String::from_utf8_lossy(&script).replace("pdfx__subcmd__exec", "pdfx__exec");
            print(script.as_bytes()).map(|()| 0)
        }
        Cli::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .cannot_at(ErrorKind::Usage, "write the manual pages to", &folder)
            .map(|()| 0),
    }
}

/// Runs `work` on up to `workers` threads, this one included.
fn in_parallel(workers: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..workers)
            .map_while(|_| std::thread::Builder::new().spawn_scoped(scope, &work).ok())
            .collect();
        others.into_iter().fold(work(), |result, other| {
            result.and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(bytes)
        .and_then(|()| stdout.flush())
        .cannot(ErrorKind::Stream, "write to stdout")
}

/// Says something of our own on stderr. With nowhere left to say it, a failure is ignored.
fn say(message: impl std::fmt::Display, hint: Option<&str>) {
    let _ = interrupt::listen();
    let hint = hint.map(|hint| format!("hint: {hint}\n")).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("pdfx-exec: {message}\n{hint}").as_bytes());
}

fn complain(error: &Error) {
    say(error, error.hint());
}
