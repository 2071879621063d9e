//! A server of one test's own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use pdfx_sandbox::task::wire::Connection;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

pub const CONNECT: &str = "--connect socket";

/// It listens on `socket` in its scratch folder, and logs to `log`. Dropping it kills it.
pub struct Served {
    pub process: Owned,
    pub scratch: Scratch,
}

/// A process that does not outlive its test.
pub struct Owned(pub Child);

impl Owned {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, which: Signal) {
        signal(self.0.id(), which);
    }

    pub fn code(&mut self) -> Option<i32> {
        eventually("a process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Deref for Served {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Served {
    pub fn new(options: &str) -> Self {
        Self::by(Scratch::new(), &format!("exec $PDFX serve --socket socket {options}"))
    }

    /// `script` is a shell's, and starts the server.
    pub fn by(scratch: Scratch, script: &str) -> Self {
        let mut command = scratch.command("sh");
        command.args(["-c", script]).env("PDFX", PDFX_EXEC);
        let mut process = Owned::start(command.stderr(File::create(scratch.join("log")).unwrap()));
        eventually("the server answers", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", scratch.read("log"));
            scratch.pdfx("status", CONNECT).ran().code == 0
        });
        Self { process, scratch }
    }

    /// A shell script, through the server.
    pub fn job(&self, options: &str, script: &str) -> Ran {
        self.sh(&format!("{CONNECT} {options}"), script)
    }

    /// A client that goes on, with its stdin and stdout piped, and its report in `NAME.json`.
    pub fn client(&self, name: &str, options: &str, script: &str) -> Owned {
        let mut command = self.pdfx("run", &format!("{CONNECT} --report {name}.json {options}"));
        command.args(["--", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Owned::start(command.stderr(Stdio::null()))
    }

    /// As [`client`](Self::client), once the script has printed a line.
    pub fn running(&self, name: &str, options: &str, script: &str) -> Owned {
        let mut client = self.client(name, options, script);
        let mut line = String::new();
        BufReader::new(client.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{}", self.report(name));
        client
    }

    pub fn report(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(format!("{name}.json"))).unwrap()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.pdfx("status", &format!("{CONNECT} --json")).ran().ok()).unwrap()
    }

    pub fn socket(&self) -> UnixStream {
        UnixStream::connect(self.join("socket")).unwrap()
    }

    /// For a test that speaks the protocol itself.
    pub fn connection(&self) -> Connection {
        Connection::new(self.socket().into()).unwrap()
    }

    /// How many entries `/proc` lists for the server in `folder`.
    pub fn count(&self, folder: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{folder}", self.process.0.id())).unwrap().count()
    }

    pub fn peak_kib(&self) -> u32 {
        let script = format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", self.process.0.id());
        self.host_sh(&script).ok().trim().parse().unwrap()
    }

    /// The workspaces of jobs and warm sandboxes.
    pub fn workspaces(&self) -> String {
        self.host_sh("find tmp -mindepth 3 -maxdepth 3").stdout
    }

    /// Stops it as an operator would, and returns its log.
    pub fn stop(&mut self) -> String {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.code(), Some(0));
        assert_eq!(self.leftovers().len(), 0);
        self.read("log")
    }
}

/// The words that run a program as another user than the server's, if this one can.
pub fn as_other_user() -> &'static str {
    if is_root() { "setpriv --reuid 33 --regid 33 --clear-groups" } else { "" }
}

pub fn error_of(report: &Value) -> Value {
    serde_json::json!([report["error"]["code"], report["error"]["retryable"]])
}
