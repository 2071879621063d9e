//! What the integration tests share.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const PDFX_EXEC: &str = env!("CARGO_BIN_EXE_pdfx-exec");
/// Long enough for an emulated machine. No test waits this long unless it fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A folder of one test's own, which anyone may read. Commands start in it, with `tmp` as `TMPDIR`.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self::under(std::env::temp_dir())
    }

    pub fn under(folder: impl AsRef<Path>) -> Self {
        let scratch =
            Self(tempfile::Builder::new().prefix("pdfx-test-").tempdir_in(folder).unwrap());
        chmod(scratch.path(), 0o755);
        chmod(scratch.folder("tmp"), 0o1777);
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    pub fn folder(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// A folder that the tool's user owns, as `--workspace` needs.
    pub fn workspace(&self, name: &str) -> PathBuf {
        let path = self.folder(name);
        give_to_tool(&path);
        path
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.join(name)).unwrap()
    }

    /// Any program, unsandboxed.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).env("TMPDIR", self.join("tmp")).stdin(Stdio::null());
        command
    }

    /// `pdfx-exec SUBCOMMAND OPTIONS`, with the options split at spaces.
    pub fn pdfx(&self, subcommand: &str, options: &str) -> Command {
        let mut command = self.command(PDFX_EXEC);
        command.arg(subcommand).args(options.split_whitespace());
        command
    }

    /// `pdfx-exec run OPTIONS -- COMMAND`.
    pub fn run(&self, options: &str, command: &[&str]) -> Ran {
        self.pdfx("run", options)
            .args(["--report", "report.json", "--"])
            .args(command)
            .ran()
            .with_report(self)
    }

    /// A shell script, sandboxed.
    pub fn sh(&self, options: &str, script: &str) -> Ran {
        self.run(options, &["sh", "-c", script])
    }

    /// A shell script, unsandboxed, in which `$PDFX` is `pdfx-exec`.
    pub fn host_sh(&self, script: &str) -> Ran {
        self.command("sh").args(["-c", script]).env("PDFX", PDFX_EXEC).ran()
    }

    /// What is in `TMPDIR`.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        fs::read_dir(self.join("tmp")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// A library sandbox whose workspaces are in this folder.
    pub fn builder(&self) -> pdfx_sandbox::SandboxBuilder {
        pdfx_sandbox::Sandbox::builder().temp_dir(self.join("tmp"))
    }
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// For a root caller, the tool is 65534. For any other it is the caller.
pub fn give_to_tool(path: impl AsRef<Path>) {
    if is_root() {
        std::os::unix::fs::lchown(path, Some(65534), Some(65534)).unwrap();
    }
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    /// 128 + N for signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: serde_json::Value,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        use std::os::unix::process::ExitStatusExt;
        Self {
            code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            report: serde_json::Value::Null,
        }
    }
}

impl Ran {
    /// Reads `report.json`.
    pub fn with_report(self, scratch: &Scratch) -> Self {
        let report = fs::read(scratch.join("report.json"))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok());
        Self { report: report.unwrap_or_else(|| panic!("no report after {self:?}")), ..self }
    }

    /// Asserts exit 0, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    /// Asserts the exit status, and a piece of stderr.
    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(message),
            "wanted {code} and {message:?}: {self:#?}"
        );
        self
    }

    /// Asserts that this limit stopped the job.
    #[track_caller]
    pub fn hits(self, limit: &str) -> Self {
        assert!(
            self.code == 124 && self.report["limit"] == limit,
            "wanted the {limit} limit: {self:#?}"
        );
        self
    }
}

pub trait RunToEnd {
    fn ran(&mut self) -> Ran;
}

impl RunToEnd for Command {
    #[track_caller]
    fn ran(&mut self) -> Ran {
        self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}")).into()
    }
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The ids of the live processes whose command line holds `marker`.
pub fn processes_with(marker: &str) -> Vec<i32> {
    let ids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| {
        fs::read(format!("/proc/{id}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    })
    .collect()
}

/// A number of seconds for `sleep` that ends by itself, and that no other test uses.
pub fn unique_seconds() -> String {
    format!("90.{}", fastrand::u32(100_000_000..1_000_000_000))
}

/// The program of `probe.c`, built once for each version of its source.
pub fn probe() -> &'static str {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    static BUILT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        if let Ok(given) = std::env::var("PDFX_TEST_PROBE") {
            return given;
        }
        let version = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one([include_str!("probe.c"), include_str!("hoards.h")]);
        let program = format!("{}/probe-{version:x}", env!("CARGO_TARGET_TMPDIR"));
        if !Path::new(&program).exists() {
            let (draft, source) =
                (format!("{program}.{}", std::process::id()), fixture("../support/probe.c"));
            Command::new("cc").args(["-O1", "-pthread", "-o", &draft]).arg(source).ran().ok();
            chmod(&draft, 0o755);
            fs::rename(draft, &program).unwrap();
        }
        program
    });
    &BUILT
}

impl Scratch {
    /// The probe, sandboxed, with its arguments split at spaces.
    pub fn probe(&self, options: &str, arguments: &str) -> Ran {
        self.run(
            options,
            &[probe()].into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>(),
        )
    }

    /// What the probe prints, unsandboxed.
    pub fn host_probe(&self, arguments: &str) -> String {
        self.command(probe()).args(arguments.split_whitespace()).ran().ok()
    }

    /// As [`host_sh`](Self::host_sh), in a mount namespace of its own, with the right to mount.
    pub fn host_sh_with_mounts(&self, script: &str) -> Ran {
        let flags = if is_root() { "-m" } else { "-Urm" };
        self.command("unshare").args([flags, "sh", "-ec", script]).env("PDFX", PDFX_EXEC).ran()
    }
}

/// Runs the rest of this test in a process of its own, started through `wrapper`.
pub fn in_own_process(wrapper: &str, body: impl FnOnce()) {
    const INSIDE: &str = "PDFX_TEST_INSIDE";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut command = Command::new("env");
    command.args(wrapper.split_whitespace()).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    let test = std::thread::current().name().unwrap().to_owned();
    let printed = command.args(["--exact", &test, "--include-ignored", "--nocapture"]).ran().ok();
    assert!(printed.contains("1 passed"), "{printed}");
}

/// The ids of a process's children, zombies included.
pub fn children_of(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.iter().flat_map(|list| list.split_whitespace()).map(|id| id.parse().unwrap()).collect()
}

/// Signals a process that this test started.
pub fn signal(id: u32, signal: rustix::process::Signal) {
    let _ =
        rustix::process::kill_process(rustix::process::Pid::from_raw(id as i32).unwrap(), signal);
}
