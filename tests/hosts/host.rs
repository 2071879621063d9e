//! An imitated host: user, mount and PID namespaces with a root of their own.

use serde_json::Value;

use crate::filter::{self, Call};
use crate::support::{PDFX_EXEC, Ran, RunToEnd, Scratch};

/// The new root has none of the marks by which the diagnosis knows a container. The scratch
/// folder is `/srv` in it.
const ENTER: &str = r#"
    mkdir -p root && mount -t tmpfs -o mode=755 root root
    for name in bin sbin lib lib64 usr etc dev; do
        if [ -L /$name ]; then cp -P /$name root/
        elif [ -d /$name ]; then mkdir root/$name && mount --rbind /$name root/$name; fi
    done
    mkdir root/proc root/srv root/opt root/old
    touch root/opt/pdfx-exec && mount --bind "$PDFX" root/opt/pdfx-exec
    mount --bind . root/srv
    mount -t proc proc root/proc
    cd root && pivot_root . old && umount -l /old && cd /srv
    export PDFX=/opt/pdfx-exec TMPDIR=/srv/tmp
"#;
/// No `/etc/passwd` has this user.
pub const USER: &str = "48151";

pub struct Host {
    pub scratch: Scratch,
    setup: String,
    /// The programs between the host's root and `pdfx-exec`.
    wrappers: String,
    filters: String,
}

impl Host {
    /// An ordinary host, on which the caller has no privilege.
    pub fn new() -> Self {
        Self::with_root_caller().through(&format!("unshare --map-user {USER} --map-group {USER}"))
    }

    pub fn with_root_caller() -> Self {
        let scratch = Scratch::new();
        Self { scratch, setup: String::new(), wrappers: String::new(), filters: String::new() }
    }

    /// Adds shell lines that the host's root runs first.
    pub fn after(mut self, lines: &str) -> Self {
        self.setup += &format!("{lines}\n");
        self
    }

    /// Starts `pdfx-exec` through this command.
    pub fn through(mut self, wrapper: &str) -> Self {
        self.wrappers += &format!("{wrapper} ");
        self
    }

    /// Shows a made-up value for `kernel.NAME`. It covers part of `/proc`.
    pub fn with_kernel_setting(self, name: &str, value: &str) -> Self {
        self.after(&format!(
            "mount -t tmpfs none /proc/sys/kernel && echo {value} >/proc/sys/kernel/{name}"
        ))
    }

    pub fn refusing(mut self, calls: &[Call], errno: i32) -> Self {
        if self.filters.is_empty() {
            filter::compile(&self.scratch, "with_filter");
        }
        let name = format!("filter-{}", self.filters.len());
        self.scratch.write(&name, filter::refusing(calls, errno));
        self.filters += &format!("/srv/with_filter /srv/{name} ");
        self
    }

    /// Runs a script as the host's root. `$PDFX` is the plain program.
    pub fn sh(&self, script: &str) -> Ran {
        let mut command = self.scratch.command("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "sh",
            "-ec",
        ]);
        command.arg(format!("{ENTER}{}{script}", self.setup));
        // The machine that runs the tests may itself be a pod or a service.
        command
            .env_clear()
            .env("PATH", "/usr/bin:/usr/sbin:/bin:/sbin")
            .env("PDFX", PDFX_EXEC)
            .ran()
    }

    /// Runs `pdfx-exec` as the caller, with these shell words.
    pub fn pdfx(&self, words: &str) -> Ran {
        self.sh(&format!("exec {}{}\"$PDFX\" {words}", self.wrappers, self.filters))
    }

    pub fn run(&self, words: &str) -> Ran {
        let ran =
            self.pdfx(&format!("run --report report.json {words}")).with_report(&self.scratch);
        assert!(self.scratch.leftovers().is_empty(), "{:?}", self.scratch.leftovers());
        ran
    }

    /// The exit status and the JSON of `check`.
    fn check(&self) -> (i32, Value) {
        let ran = self.pdfx("check --json");
        (ran.code, serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}")))
    }

    /// Asserts that a job turns an input into an output, that a tool is confined, that a budget
    /// binds, and that `check` agrees. Returns the report's `protections`.
    #[track_caller]
    pub fn keeps_every_promise(&self) -> Value {
        self.scratch.write("in.txt", "b\na\n");
        self.run("-i in.txt -o out.txt -- sort -o out.txt in.txt").ok();
        assert_eq!(self.scratch.read("out.txt"), "a\nb\n");

        filter::compile(&self.scratch, "witness");
        let witnessed = self.run(&format!("-- ./witness {}", filter::witness_arguments()));
        let breaches = filter::breaches(&witnessed);
        assert!(witnessed.stdout.starts_with("started") && breaches.is_empty(), "{witnessed:#?}");

        // `dd` fills its buffer, even if a pause cuts a read short, and holds it while nobody reads.
        self.run(
            "--memory 16M -- sh -c 'dd if=/dev/zero bs=64M count=1 iflag=fullblock | sleep 30'",
        )
        .hits("memory");

        let (code, check) = self.check();
        assert!(code == 0 && check["ok"] == true, "{check:#}");
        witnessed.report["protections"].clone()
    }

    /// Asserts that no tool starts, and that `run` and `check` give this code, cause and hint.
    #[track_caller]
    pub fn is_refused(&self, code: &str, cause: &str, hint: &str) {
        let ran = self.run("-- echo started").fails(125, cause).fails(125, hint);
        assert!(ran.report["error"]["code"] == code && ran.stdout.is_empty(), "{ran:#?}");

        let (status, check) = self.check();
        let (row, error) = (&check["checks"][0], &ran.report["error"]);
        assert!(status == 125 && check["ok"] == false && row["ok"] == false, "{check:#}");
        assert_eq!((&row["code"], &row["hint"]), (&error["code"], &error["hint"]));
        assert!(row["detail"].as_str().unwrap().contains(cause), "{check:#}");
    }
}
