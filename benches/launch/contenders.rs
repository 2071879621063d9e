//! The peers, given the view that we give, and our own interfaces.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use pdfx_sandbox::testing::{Access, Blueprint, MountKind, Program};
use pdfx_sandbox::{Policy, Sandbox};

use crate::Bench;

pub const BWRAP: &str = "prlimit + bwrap";
pub const MINIJAIL: &str = "minijail0";

/// The host's paths in our default view.
pub struct View {
    binds: Vec<String>,
    devices: Vec<String>,
    /// Each with its target.
    links: Vec<(String, String)>,
}

impl View {
    pub fn ours() -> Self {
        let text = |path: &OsString| path.to_str().unwrap().to_owned();
        let mut view = Self { binds: Vec::new(), devices: Vec::new(), links: Vec::new() };
        for mount in Blueprint::new(Policy::default(), None)
            .unwrap()
            .plan(&Program::default())
            .unwrap()
            .mounts
        {
            match &mount.kind {
                MountKind::Bind { access: Access::Device, .. } => {
                    view.devices.push(text(&mount.path))
                }
                MountKind::Bind { .. } => view.binds.push(text(&mount.path)),
                MountKind::Symlink { target } if !text(&mount.path).starts_with("/dev") => {
                    view.links.push((text(&mount.path), text(target)))
                }
                _ => {}
            }
        }
        view
    }

    /// The few paths that common tools need, which is what a peer's users write.
    pub fn lean() -> Self {
        let paths = "/usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share /usr/local/share/fonts /etc/alternatives \
            /etc/ld.so.cache /etc/fonts /etc/papersize /etc/mime.types /etc/localtime /etc/ImageMagick-6 \
            /etc/libreoffice /etc/java-17-openjdk /var/cache/fontconfig /var/lib/ghostscript";
        let binds = paths
            .split_whitespace()
            .filter(|path| Path::new(path).exists())
            .map(Into::into)
            .collect();
        let mut view = Self { binds, ..Self::ours().least() };
        view.links.retain(|(path, _)| ["/bin", "/lib", "/lib64"].contains(&&**path));
        view
    }

    /// Only `/usr` and the loader's index: fewer mounts than real tools need.
    pub fn least(mut self) -> Self {
        self.binds = vec!["/usr".into(), "/etc/ld.so.cache".into()];
        self.links.retain(|(path, _)| Path::new(path).parent() == Some("/".as_ref()));
        self
    }

    fn each(paths: &[String], flag: impl Fn(&str) -> String) -> String {
        paths.iter().map(|path| flag(path) + " ").collect()
    }

    pub fn bwrap_flags(&self, work: &str) -> String {
        let binds = Self::each(&self.binds, |path| format!("--ro-bind {path} {path}"));
        let links: String =
            self.links.iter().map(|(path, target)| format!("--symlink {target} {path} ")).collect();
        format!(
            "--unshare-all --die-with-parent --new-session --clearenv {binds} {links} --dev /dev --proc /proc --tmpfs /tmp --bind {work} /work --chdir /work"
        )
    }

    /// The start of a command line for each peer that is installed.
    pub fn peers(&self, work: &str) -> Vec<(&'static str, String)> {
        let devices = |flag: fn(&str) -> String| Self::each(&self.devices, flag);
        // minijail0 cannot make links, so the top ones become binds.
        let top_links: Vec<_> = self
            .links
            .iter()
            .map(|(path, _)| path.clone())
            .filter(|path| path.matches('/').count() == 1)
            .collect();
        let real =
            |path: &str| format!("-b {},{path}", Path::new(path).canonicalize().unwrap().display());
        let minijail = format!(
            "minijail0 -U -m -M -p -I -v -e -l -N --uts -n -T static -P {work}/../empty {} {} {} -k proc,/proc,proc -t -b {work},/work,1 --",
            Self::each(&self.binds, real),
            Self::each(&top_links, real),
            devices(|path| format!("-b {path}")),
        );
        let links = |flag: &str| {
            self.links
                .iter()
                .map(|(path, target)| format!("{flag} {target}:{path} "))
                .collect::<String>()
        };
        let nsjail = format!(
            "nsjail -Mo -Q --rlimit_as max {} {} {} -T /tmp -B {work}:/work -D /work --",
            Self::each(&self.binds, |path| format!("-R {path}")),
            links("-s"),
            devices(|path| format!("-B {path}")),
        );
        let hakoniwa = format!(
            "hakoniwa run --unshare-all --rootfs=none --seccomp=unconfined {} {} --devfs /dev --tmpfs /tmp -B {work}:/work -w :/work --",
            Self::each(&self.binds, |path| format!("-b {path}:{path}")),
            links("--symlink"),
        );
        let bwrap = format!(
            "prlimit --cpu=480 --core=0 --nofile=1024 --fsize=1073741824 -- bwrap {} --",
            self.bwrap_flags(work)
        );
        let lines = [
            (BWRAP, "bwrap", bwrap),
            (MINIJAIL, "minijail0", minijail),
            ("nsjail", "nsjail", nsjail),
            ("hakoniwa", "hakoniwa", hakoniwa),
        ];
        lines
            .into_iter()
            .filter(|(_, program, _)| is_installed(program))
            .map(|(name, _, line)| (name, line))
            .collect()
    }
}

pub fn is_installed(program: &str) -> bool {
    let is_there = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .any(|folder| folder.join(program).is_file());
    if !is_there {
        eprintln!("{program} is not on PATH, and is left out");
    }
    is_there
}

/// The folder that peers bind. They are not charged for making it or for copying the input.
pub fn peers_folder(bench: &Bench) -> String {
    crate::measure::succeed(&mut bench.sh("mkdir -p work empty/tmp; cp invoice.pdf work"));
    bench.folder.join("work").to_str().unwrap().into()
}

/// A whole job, from `job()` to its drop. Returns whether it was warm.
pub fn library_job(sandbox: &Sandbox, input: Option<&[u8]>, command: &[&str]) -> bool {
    let mut job = sandbox.job().unwrap();
    input.map(|bytes| job.add_input("invoice.pdf", bytes).unwrap());
    let outcome = job.command(command[0]).args(&command[1..]).run().unwrap();
    assert!(outcome.success(), "{outcome:?}");
    outcome.warm
}

pub struct Serve {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Serve {
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn ask(&mut self, request: &serde_json::Value) -> String {
        self.process.stdin.as_ref().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        assert!(reply.contains("\"exit_status\":0"), "{reply}");
        reply
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}
