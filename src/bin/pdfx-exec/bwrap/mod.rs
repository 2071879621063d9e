//! `pdfx-exec bwrap`: bubblewrap's command line, as a plan for the same jail as `run`'s.

mod arguments;
mod error;
mod plan;
mod root;
mod status;
mod supervise;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};

use pdfx_sandbox::internal::claim_inherited;

pub use arguments::Text;
use arguments::{Fd, Options, Request};
pub use error::reason;
use error::{Error, OrCannot};

/// Callers choose their flags by this line, so it names the release whose options are taken.
const VERSION: &str = "bubblewrap 0.12.0\n";
/// Callers search it for an option's name, so it names none that is refused.
const HELP: &str = include_str!("help.txt");
const FAILED: u8 = 1;

pub fn main(arguments: Vec<OsString>) -> u8 {
    let mut options = Options::default();
    run(arguments, &mut options).unwrap_or_else(|error| {
        if let Error::Arguments(arguments::Error::NoCommand) = error {
            let _ = io::stderr().write_all(help().as_bytes());
            return FAILED;
        }
        say(&options, libc::LOG_ERR, &error);
        if let Error::Setup { hint: Some(hint), .. } = &error {
            say(&options, libc::LOG_INFO, format_args!("hint: {hint}"));
        }
        FAILED
    })
}

fn run(arguments: Vec<OsString>, options: &mut Options) -> Result<u8, Error> {
    let print = |text: &str| {
        io::stdout().write_all(text.as_bytes()).map(|()| 0).or_cannot("write to stdout")
    };
    let mut read = |fd| read_to_end(fd).map_err(|error| reason(&error));
    match arguments::parse(arguments, options, &mut read).map_err(Error::Arguments)? {
        Request::Help => return print(&help()),
        Request::Version => return print(VERSION),
        Request::Run => {}
    }
    if options.die_with_parent {
        supervise::die_with_parent()?;
    }
    for option in &options.repeated {
        say(
            options,
            libc::LOG_WARNING,
            format_args!("Only the last {option} option will take effect"),
        );
    }
    let (plan, exec) = plan::build(options)?;
    supervise::run(options, &plan, exec)
}

/// It starts with the name that the program was called by.
fn help() -> String {
    let called = std::env::args_os().next().unwrap_or_default();
    let is_link = std::path::Path::new(&called).ends_with("bwrap");
    let (name, subcommand) = (Text(&called), if is_link { "" } else { " bwrap" });
    format!("usage: {name}{subcommand} [OPTIONS...] [--] COMMAND [ARGS...]\n{HELP}")
}

/// Reads an inherited descriptor, and closes it.
fn read_to_end(fd: Fd) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::from(claim_inherited(fd)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// With nowhere left to say it, a failure is ignored.
fn say(options: &Options, level: i32, message: impl std::fmt::Display) {
    let prefix = if options.level_prefix { format!("<{level}>") } else { String::new() };
    let _ = io::stderr().write_all(format!("{prefix}bwrap: {message}\n").as_bytes());
}
