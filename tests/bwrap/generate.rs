//! Seeded command lines. Paths come from a few names, so that options meet and their order matters.

use fastrand::Rng;

use crate::host::SYSTEM;
use crate::support::is_root;

const FOLDERS: [&str; 3] = ["a", "b", "c"];
const MODES: [&str; 8] = ["0700", "0750", "0705", "0755", "1777", "0711", "0644", "0500"];
const VARIABLES: [&str; 5] = ["KEPT", "NEW", "HOME", "PWD", "LOST"];
/// The last that a plain shell can redirect.
const LAST_DESCRIPTOR: u32 = 9;

/// Shell text, for a folder that holds the tree `host` and the files `data3` to `data9`.
pub struct Line {
    pub umask: &'static str,
    pub flags: String,
    pub redirections: String,
    /// The command's last statement.
    pub ending: String,
}

struct Generator {
    random: Rng,
    redirections: Vec<String>,
    folders: Vec<String>,
    mounts: Vec<String>,
    owns_ipc: bool,
}

pub fn line(seed: u64) -> Line {
    let mut generator = Generator {
        random: Rng::with_seed(seed),
        redirections: Vec::new(),
        folders: vec!["/".into()],
        mounts: vec!["/".into()],
        owns_ipc: false,
    };
    // The real one gives root no user namespace unless asked, and leaves it its capabilities.
    let mut flags = vec![if is_root() { "--unshare-user --cap-drop ALL" } else { "" }.to_owned()];
    flags.push(generator.pick(&["", "", "", "--tmpfs /", "--bind host/one /"]).into());
    flags.push(format!("--unshare-pid {SYSTEM} --proc /proc"));
    for _ in 0..generator.random.usize(3..14) {
        let is_setting = generator.random.u8(..5) < 2;
        flags.push(if is_setting { generator.setting() } else { generator.operation() });
    }
    Line {
        umask: generator.pick(&["022", "077", "002"]),
        flags: flags.join(" "),
        ending: match generator.random.u8(..4) {
            0 => format!("kill -{} $$", generator.pick(&["TERM", "KILL", "USR1"])),
            _ => format!("exit {}", generator.random.u8(..)),
        },
        redirections: generator.redirections.join(" "),
    }
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn parent(&mut self) -> String {
        let mut path = String::new();
        for _ in 0..self.random.usize(..3) {
            path += &match self.random.u8(..30) {
                0 => "/link".into(),
                1 => "/..".into(),
                2 => "/.".into(),
                _ => format!("/{}", self.pick(&FOLDERS)),
            };
        }
        path
    }

    fn folder(&mut self) -> String {
        let name = if self.random.u8(..40) == 0 { "file" } else { self.pick(&FOLDERS) };
        let path = format!("{}/{name}", self.parent());
        self.folders.push(path.clone());
        path
    }

    fn mount_point(&mut self) -> String {
        let path = self.folder();
        self.mounts.push(path.clone());
        path
    }

    fn file(&mut self) -> String {
        format!("{}/{}", self.parent(), self.pick(&["file", "file", "other", "'odd name'"]))
    }

    fn maybe_perms(&mut self) -> String {
        if self.random.bool() { format!("--perms {}", self.pick(&MODES)) } else { String::new() }
    }

    /// A new descriptor, open on `source` or on a data file with a length of its own.
    fn descriptor(&mut self, source: Option<&str>) -> Option<u32> {
        let number = Some(3 + self.redirections.len() as u32).filter(|n| *n <= LAST_DESCRIPTOR)?;
        let source = source.map_or(format!("data{number}"), Into::into);
        self.redirections.push(format!("{number}<{source}"));
        Some(number)
    }

    fn operation(&mut self) -> String {
        let bind = self.pick(&["--bind", "--bind", "--bind", "--ro-bind", "--dev-bind"]);
        let source = self.pick(&["host/one", "host/two", "host/one/a", "host/one/link"]);
        match self.random.u8(..22) {
            0..=2 => format!("{bind} {source} {}", self.mount_point()),
            3 => format!("{bind} host/one/file {}", self.file()),
            4 => format!("{bind}-try {} {}", self.pick(&[source, "host/missing"]), self.folder()),
            5 => self.descriptor(Some(source)).map_or_else(String::new, |fd| {
                format!("{} {fd} {}", self.pick(&["--bind-fd", "--ro-bind-fd"]), self.mount_point())
            }),
            6..=8 => self.descriptor(None).map_or_else(String::new, |fd| {
                let option = self.pick(&["--file", "--bind-data", "--ro-bind-data"]);
                // The real one cannot mount over its own data files, so each has its own name.
                let path = if option == "--file" {
                    self.file()
                } else {
                    format!("{}/data{fd}", self.parent())
                };
                format!("{} {option} {fd} {path}", self.maybe_perms())
            }),
            9..=11 => format!("{} --dir {}", self.maybe_perms(), self.folder()),
            12..=14 => {
                let size = self.pick(&["", "--size 1048576", "--size 5000"]);
                let mut modifiers = [size.into(), self.maybe_perms()];
                self.random.shuffle(&mut modifiers);
                format!("{} --tmpfs {}", modifiers.join(" "), self.mount_point())
            }
            15 | 16 => {
                let target = self.pick(&["a", "/b", "../c", "/a/b", "missing"]);
                format!("--symlink {target} {}/link", self.parent())
            }
            17 => {
                format!("--chmod {} {}", self.pick(&MODES[..6]), self.pick(&self.folders.clone()))
            }
            18 => format!("--remount-ro {}", self.pick(&self.mounts.clone())),
            19 => format!("--proc {}/processes", self.parent()),
            20 if self.owns_ipc => {
                format!("--mqueue {}/queues{}", self.parent(), self.random.u32(..))
            }
            _ => format!("--dev {}", self.mount_point()),
        }
    }

    fn setting(&mut self) -> String {
        let variable = self.pick(&VARIABLES);
        match self.random.u8(..16) {
            0..=2 => format!("--setenv {variable} {}", self.pick(&["/a", "/usr", "''", "'x=y z'"])),
            3 => format!("--unsetenv {variable}"),
            4 => "--clearenv".into(),
            5 => format!("--unshare-user --uid {}", self.pick(&[0, 7, 1000, 65534])),
            6 => format!("--unshare-user --gid {}", self.pick(&[0, 9, 1000, 65534])),
            7 => format!("--unshare-uts --hostname {}", self.pick(&["one", "two.example"])),
            8 => format!("--chdir {}", self.pick(&self.folders.clone())),
            9 | 10 => {
                self.owns_ipc = true;
                self.pick(&["--unshare-all", "--unshare-ipc"]).into()
            }
            11 | 12 => self.pick(&["--share-net", "--unshare-net"]).into(),
            13 => self.pick(&["--unshare-cgroup", "--unshare-cgroup-try", "--unshare-uts"]).into(),
            14 => self.pick(&["--new-session", "--die-with-parent", "--unshare-user-try"]).into(),
            _ => "--unshare-user --disable-userns".into(),
        }
    }
}
