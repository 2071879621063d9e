//! Reads a bubblewrap command line. This module touches neither the host nor the rest of the crate.

mod error;
mod options;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub use error::{Error, Text};
pub use options::{Action, Fd, Operation, Options, Request, Sharing};

const ONE_SHAPE: &str = "the sandbox always has new user and PID namespaces, with its own init";
const NO_OVERLAYS: &str = "overlays are not implemented";
const NO_LABELS: &str = "SELinux labels are not implemented";
const REFUSED: [(&str, &str); 12] = [
    ("--userns", ONE_SHAPE),
    ("--userns2", ONE_SHAPE),
    ("--userns-block-fd", ONE_SHAPE),
    ("--pidns", ONE_SHAPE),
    ("--as-pid-1", ONE_SHAPE),
    ("--cap-add", "the command never has capabilities"),
    ("--overlay-src", NO_OVERLAYS),
    ("--overlay", NO_OVERLAYS),
    ("--tmp-overlay", NO_OVERLAYS),
    ("--ro-overlay", NO_OVERLAYS),
    ("--exec-label", NO_LABELS),
    ("--file-label", NO_LABELS),
];

/// Reads `arguments`, without the program's name, into `options`, which after an error hold what
/// came before it. `read` gives the contents of an `--args` descriptor, or the reason why not.
pub fn parse(
    arguments: Vec<OsString>,
    options: &mut Options,
    read: &mut dyn FnMut(Fd) -> Result<Vec<u8>, String>,
) -> Result<Request, Error> {
    let mut parser = Parser { options, perms: None, size: None };
    let mut words = arguments.into_iter();
    match parser.take_options(&mut words, Some(read))? {
        Request::Run => options.command = words.collect(),
        other => return Ok(other),
    }
    options.check().map(|()| Request::Run)
}

impl Options {
    fn check(&self) -> Result<(), Error> {
        require(
            self.hostname.is_none() || self.unshare_uts,
            "Specifying --hostname requires --unshare-uts",
        )?;
        require(
            !self.disable_userns || self.unshare_user,
            "--disable-userns requires --unshare-user",
        )?;
        require(
            !self.assert_userns_disabled || self.disable_userns,
            "creation of new user namespaces was not disabled as requested",
        )?;
        if self.command.is_empty() { Err(Error::NoCommand) } else { Ok(()) }
    }
}

type Words = std::vec::IntoIter<OsString>;
type Read<'a> = &'a mut dyn FnMut(Fd) -> Result<Vec<u8>, String>;

struct Parser<'a> {
    options: &'a mut Options,
    /// These two wait for the option that they modify.
    perms: Option<u32>,
    size: Option<u64>,
}

impl Parser<'_> {
    /// Leaves the command in `words`. There is no `read` inside an arguments file.
    fn take_options(
        &mut self,
        words: &mut Words,
        mut read: Option<Read>,
    ) -> Result<Request, Error> {
        while let Some(word) = next_option(words) {
            let name = word.to_str().ok_or_else(|| Error::Unknown(word.clone()))?;
            match name {
                "--" => break,
                "--help" => return Ok(Request::Help),
                "--version" => return Ok(Request::Version),
                "--args" => {
                    let nested = Error::Rule("--args not supported in arguments file");
                    let data = read.as_mut().ok_or(nested)?(take_fd(name, words)?);
                    let data = data.map_err(Error::Unreadable)?;
                    // As in bwrap, a command in the file is dropped.
                    match self.take_options(&mut split_at_nul(&data), None)? {
                        Request::Run => {}
                        other => return Ok(other),
                    }
                }
                "--perms" | "--size" => self.modifier(name, words)?,
                _ => {
                    match self.operation(name, words)? {
                        Some(operation) => self.options.operations.push(operation),
                        None => self.setting(name, words)?,
                    }
                    require(
                        self.perms.is_none(),
                        "--perms must be followed by an option that creates a file",
                    )?;
                    require(self.size.is_none(), "--size must be followed by --tmpfs")?;
                }
            }
        }
        Ok(Request::Run)
    }

    fn modifier(&mut self, name: &str, words: &mut Words) -> Result<(), Error> {
        let [value] = take(name, words)?;
        if name == "--perms" {
            let mode =
                mode(&value).ok_or(Error::Rule("--perms takes an octal argument <= 07777"))?;
            return require(
                self.perms.replace(mode).is_none(),
                "--perms given twice for the same action",
            );
        }
        let size = number(&value).filter(|size| *size > 0);
        let size = size.ok_or(Error::Rule("--size takes a non-zero number of bytes"))?;
        require(
            i64::try_from(size).is_ok(),
            "--size (for tmpfs) is limited to 9223372036854775807",
        )?;
        require(self.size.replace(size).is_none(), "--size given twice for the same action")
    }

    /// `None` if `name` does not change the new root.
    fn operation(&mut self, name: &str, words: &mut Words) -> Result<Option<Operation>, Error> {
        let sharing = match name {
            _ if name.starts_with("--ro-") => Sharing::ReadOnly,
            _ if name.starts_with("--dev-") => Sharing::Devices,
            _ => Sharing::Writable,
        };
        let mut with_fd = || {
            let [fd, path] = take(name, words)?;
            Ok((descriptor(fd)?, path))
        };
        let (path, action, mode) = match name {
            "--bind" | "--bind-try" | "--ro-bind" | "--ro-bind-try" | "--dev-bind"
            | "--dev-bind-try" => {
                let [source, path] = take(name, words)?;
                (path, Action::Bind { source, sharing, optional: name.ends_with("-try") }, None)
            }
            "--bind-fd" | "--ro-bind-fd" => {
                let (fd, path) = with_fd()?;
                (path, Action::BindFd { fd, sharing }, None)
            }
            "--bind-data" | "--ro-bind-data" => {
                let (fd, path) = with_fd()?;
                (path, Action::BindData { fd, sharing }, self.perms.take())
            }
            "--file" => {
                let (fd, path) = with_fd()?;
                (path, Action::File { fd }, self.perms.take())
            }
            "--symlink" => {
                let [target, path] = take(name, words)?;
                (path, Action::Symlink { target }, None)
            }
            "--chmod" => {
                let [value, path] = take(name, words)?;
                let mode =
                    mode(&value).ok_or(Error::Rule("--chmod takes an octal argument <= 07777"))?;
                (path, Action::Chmod, Some(mode))
            }
            "--tmpfs" => {
                (one(name, words)?, Action::Tmpfs { bytes: self.size.take() }, self.perms.take())
            }
            "--dir" => (one(name, words)?, Action::Directory, self.perms.take()),
            "--proc" => (one(name, words)?, Action::Proc, None),
            "--dev" => (one(name, words)?, Action::Dev, None),
            "--mqueue" => (one(name, words)?, Action::Mqueue, None),
            "--remount-ro" => (one(name, words)?, Action::RemountReadOnly, None),
            _ => return Ok(None),
        };
        Ok(Some(Operation { path, action, mode }))
    }

    fn setting(&mut self, name: &str, words: &mut Words) -> Result<(), Error> {
        let options = &mut *self.options;
        let mut replaced = false;
        match name {
            "--unshare-all" => {
                (options.unshare_user, options.unshare_ipc, options.unshare_net) =
                    (true, true, true);
                (options.unshare_uts, options.unshare_cgroup) = (true, true);
            }
            "--unshare-user" | "--unshare-user-try" => options.unshare_user = true,
            "--unshare-ipc" => options.unshare_ipc = true,
            "--unshare-net" => options.unshare_net = true,
            "--share-net" => options.unshare_net = false,
            "--unshare-uts" => options.unshare_uts = true,
            "--unshare-cgroup" | "--unshare-cgroup-try" => options.unshare_cgroup = true,
            // There always is one.
            "--unshare-pid" => {}
            // It excuses a failed remount, and nothing is remounted here.
            "--not-a-security-boundary" => {}
            "--disable-userns" => options.disable_userns = true,
            "--assert-userns-disabled" => options.assert_userns_disabled = true,
            "--new-session" => options.new_session = true,
            "--die-with-parent" => options.die_with_parent = true,
            "--level-prefix" => options.level_prefix = true,
            "--uid" => replaced = options.uid.replace(id("uid", one(name, words)?)?).is_some(),
            "--gid" => replaced = options.gid.replace(id("gid", one(name, words)?)?).is_some(),
            "--hostname" => replaced = options.hostname.replace(one(name, words)?).is_some(),
            "--chdir" => replaced = options.chdir.replace(one(name, words)?).is_some(),
            "--sync-fd" => replaced = options.sync_fd.replace(take_fd(name, words)?).is_some(),
            "--block-fd" => replaced = options.block_fd.replace(take_fd(name, words)?).is_some(),
            "--info-fd" => replaced = options.info_fd.replace(take_fd(name, words)?).is_some(),
            "--json-status-fd" => {
                replaced = options.status_fd.replace(take_fd(name, words)?).is_some()
            }
            "--seccomp" => {
                require(
                    options.added_seccomp.is_empty(),
                    "--seccomp cannot be combined with --add-seccomp-fd",
                )?;
                replaced = options.seccomp.replace(take_fd(name, words)?).is_some();
            }
            "--add-seccomp-fd" => {
                require(
                    options.seccomp.is_none(),
                    "--add-seccomp-fd cannot be combined with --seccomp",
                )?;
                options.added_seccomp.push(take_fd(name, words)?);
            }
            "--argv0" => {
                require(
                    options.argv0.replace(one(name, words)?).is_none(),
                    "--argv0 used multiple times",
                )?;
            }
            "--lock-file" => options.locks.push(one(name, words)?),
            "--cap-drop" => options.dropped_capabilities.push(one(name, words)?),
            "--clearenv" => (options.clear_environment, options.environment) = (true, Vec::new()),
            "--setenv" => {
                let [variable, value] = take(name, words)?;
                require(is_variable(&variable), "setenv failed")?;
                options.environment.push((variable, Some(value)));
            }
            "--unsetenv" => {
                let variable = one(name, words)?;
                require(is_variable(&variable), "unsetenv failed")?;
                options.environment.push((variable, None));
            }
            _ => {
                return Err(match REFUSED.into_iter().find(|(option, _)| *option == name) {
                    Some((option, reason)) => Error::Refused { option, reason },
                    None => Error::Unknown(name.into()),
                });
            }
        }
        options.repeated.extend(replaced.then(|| name.into()));
        Ok(())
    }
}

fn require(holds: bool, rule: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Rule(rule)) }
}

fn next_option(words: &mut Words) -> Option<OsString> {
    if words.as_slice().first()?.as_bytes().starts_with(b"-") { words.next() } else { None }
}

fn split_at_nul(data: &[u8]) -> Words {
    let words = data.split_inclusive(|byte| *byte == 0);
    let words = words.map(|word| OsStr::from_bytes(word.strip_suffix(&[0]).unwrap_or(word)).into());
    Vec::from_iter(words).into_iter()
}

fn take<const N: usize>(option: &str, words: &mut Words) -> Result<[OsString; N], Error> {
    if words.len() < N {
        return Err(Error::Missing { option: option.into(), count: N });
    }
    Ok(std::array::from_fn(|_| words.next().unwrap_or_default()))
}

fn one(option: &str, words: &mut Words) -> Result<OsString, Error> {
    take(option, words).map(|[word]| word)
}

fn take_fd(option: &str, words: &mut Words) -> Result<Fd, Error> {
    descriptor(one(option, words)?)
}

fn number<T: std::str::FromStr>(word: &OsStr) -> Option<T> {
    word.to_str()?.parse().ok()
}

fn descriptor(value: OsString) -> Result<Fd, Error> {
    number(&value).filter(|fd| *fd >= 0).ok_or(Error::Invalid { what: "fd", value })
}

/// The highest number means "no change" to the kernel.
fn id(what: &'static str, value: OsString) -> Result<u32, Error> {
    number(&value).filter(|id| *id != u32::MAX).ok_or(Error::Invalid { what, value })
}

fn mode(word: &OsStr) -> Option<u32> {
    u32::from_str_radix(word.to_str()?, 8).ok().filter(|mode| *mode <= 0o7777)
}

fn is_variable(name: &OsStr) -> bool {
    !name.is_empty() && !name.as_bytes().contains(&b'=')
}
