//! The caller, the host and other jobs.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::BARE;
use crate::support::*;

#[test]
fn environment_holds_only_the_allow_list() {
    let scratch = Scratch::new();
    let printed = scratch
        .host_sh("env -i SECRET=s LC_SECRET=s PASSED=p $PDFX run -e PASSED -e SET=a=b -e UNSET_HERE -- env")
        .ok();
    let expected = "HOME=/tmp/home\nLANG=C.UTF-8\nPASSED=p\nPATH=/usr/local/bin:/usr/bin:/bin\nPWD=/work\nSET=a=b\nTMPDIR=/tmp\n";
    assert_eq!(printed, expected);
}

#[test]
fn callers_environment_and_arguments_are_not_in_proc() {
    let scratch = Scratch::new();
    let search = r#"sh -c 'cat /proc/1/environ /proc/1/cmdline /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 | grep -ac "canar[y]"'"#;
    let control = scratch.host_sh(&format!(
        "SECRET=canary {}",
        search.replace("/proc/1/", "/proc/$$/").replace("[0-9]*", "$$")
    ));
    assert_eq!(control.stdout, "1\n");
    for options in ["", BARE] {
        let ran = scratch
            .host_sh(&format!("SECRET=canary $PDFX run {options} --report canary -- {search}"));
        assert_eq!(ran.stdout, "0\n");
    }
}

#[test]
fn init_cannot_be_seen_read_or_traced() {
    let scratch = Scratch::new();
    let seize = format!("call {} {} 1", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    for options in ["", "--seccomp off", BARE] {
        assert_eq!(scratch.probe(options, &seize).ok(), "EPERM\n");
        assert_eq!(scratch.sh(options, "for f in mem environ maps fd/0 root/usr; do test -e /proc/1/$f && echo $f; done; echo /proc/[0-9]*").ok(), "/proc/2\n");
    }
    let control = scratch.sh(BARE, "sleep 5 & test -e /proc/$!/root/usr && echo readable");
    assert_eq!(control.ok(), "readable\n");
}

#[test]
fn services_heap_is_in_no_process_of_the_job() {
    in_own_process("SECRET=environment-canary", || {
        use std::os::unix::fs::FileExt;
        let holds = |process: u32, text: &str| {
            let memory = std::fs::File::open(format!("/proc/{process}/mem")).unwrap();
            std::fs::read_to_string(format!("/proc/{process}/maps"))
                .unwrap()
                .lines()
                .filter(|line| line.contains(" rw"))
                .any(|line| {
                    let mut range =
                        line.split(['-', ' ']).map(|address| u64::from_str_radix(address, 16));
                    let (start, end) =
                        (range.next().unwrap().unwrap(), range.next().unwrap().unwrap());
                    let mut bytes = vec![0; (end - start) as usize];
                    memory.read_exact_at(&mut bytes, start).is_ok()
                        && memchr::memmem::find(&bytes, text.as_bytes()).is_some()
                })
        };
        let canaries =
            [format!("heap-canary-{}", fastrand::u64(..)), std::env::var("SECRET").unwrap()];
        let scratch = Scratch::new();
        let job = scratch.builder().build().unwrap().job().unwrap();
        let seconds = unique_seconds();
        let _child = job.command("sleep").arg(&seconds).spawn().unwrap();
        eventually("the tool runs", || !processes_with(&seconds).is_empty());
        let tool = processes_with(&seconds)[0] as u32;
        let below =
            |parents: Vec<u32>| parents.into_iter().flat_map(children_of).collect::<Vec<_>>();
        let inits = below(below(children_of(std::process::id())));
        let init = inits.into_iter().find(|init| children_of(*init).contains(&tool)).unwrap();
        for canary in &canaries {
            assert!(holds(std::process::id(), canary));
            assert!(!holds(init, canary));
        }
    });
}

#[test]
fn tool_holds_only_three_descriptors() {
    let scratch = Scratch::new();
    scratch.write("sibling/secret", "other job");
    let script = "sh -c 'cat /proc/self/fd/9/secret; exec ls -m /proc/self/fd'";
    assert!(scratch.host_sh(&format!("{script} 9<sibling")).ok().starts_with("other job"));
    // 9 is above the job's limit, where a loop up to the limit would miss it.
    let ran = scratch.host_sh(&format!("$PDFX run {BARE} --open-files 8 -- {script} 9<sibling"));
    assert_eq!(ran.stdout, "0, 1, 2, 3\n", "3 is the listing itself");
}

#[test]
fn tool_cannot_read_a_sibling_job() {
    let scratch = Scratch::new();
    let sandbox = scratch
        .builder()
        .seccomp(false)
        .landlock(pdfx_sandbox::LandlockMode::Off)
        .ro(scratch.path())
        .build()
        .unwrap();
    let mut sibling = sandbox.job().unwrap();
    sibling.add_input("upload", "private").unwrap();
    scratch.write("shown/upload", "public");
    let search = format!(
        "cat /work/../*/upload; find {} -name upload -exec cat {{}} +",
        scratch.path().display()
    );
    assert!(scratch.host_sh("find tmp -name upload -exec cat {} +").ok().contains("private"));
    assert_eq!(
        sandbox.job().unwrap().command("sh").args(["-c", &search]).run().unwrap().stdout,
        b"public"
    );
}

#[test]
fn every_namespace_is_new_for_every_command() {
    let scratch = Scratch::new();
    let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let (host, inside) = (scratch.host_sh(script).ok(), scratch.sh(BARE, script).ok());
    assert_eq!(inside.lines().count(), 7);
    host.lines().zip(inside.lines()).for_each(|(host, inside)| assert_ne!(host, inside));
}

#[test]
fn proc_and_host_name_say_nothing_of_the_host() {
    let scratch = Scratch::new();
    assert_ne!(scratch.host_sh("cat /proc/cmdline").ok(), "");
    assert_eq!(
        scratch.sh(BARE, "cat /proc/cmdline /proc/keys /proc/key-users; uname -n").stdout,
        "sandbox\n"
    );
    for file in ["/proc/interrupts", "/proc/sys/kernel/random/boot_id"] {
        assert_ne!(scratch.host_sh(&format!("cat {file}")).ok(), "");
        assert_eq!(scratch.run(BARE, &["cat", file]).ok(), "");
    }
    assert_eq!(scratch.sh("--proc off", "test -e /proc/self || echo none").ok(), "none\n");
}

#[test]
fn capabilities_are_gone_before_the_tools_folder_is_entered() {
    let scratch = Scratch::new();
    let closed = scratch.workspace("closed");
    let job = scratch.builder().ro(&closed).build().unwrap().job().unwrap();
    let enter = || job.command("true").current_dir(&closed).run();
    assert!(enter().unwrap().success());
    chmod(&closed, 0o400);
    assert_eq!(enter().unwrap_err().errno(), Some(libc::EACCES));
}

#[test]
fn init_holds_none_of_the_callers_environment() {
    let scratch = Scratch::new();
    let mut command = scratch.pdfx("run", "-- sh -c");
    let piped = std::process::Stdio::piped;
    command.arg("echo; read _").env("SECRET", "canary").stdin(piped()).stdout(piped());
    let mut caller = command.spawn().unwrap();
    std::io::Read::read_exact(caller.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let has_secret = |process: u32| {
        let environment = std::fs::read(format!("/proc/{process}/environ")).unwrap();
        String::from_utf8_lossy(&environment).contains("canary")
    };
    let init = children_of(children_of(caller.id())[0])[0];
    assert!(has_secret(caller.id()) && !has_secret(init));
    caller.wait().unwrap();
}

#[test]
fn tool_has_no_privileges() {
    let scratch = Scratch::new();
    let script = "grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2 | tr -s 0";
    assert_ne!(scratch.host_sh(script).ok(), "0\n0\n0\n0\n0\n1\n");
    assert_eq!(scratch.sh(BARE, script).ok(), "0\n0\n0\n0\n0\n1\n");
    // As uid 0 of a namespace, exec would hand every capability back.
    let as_uid_0 = scratch
        .command("unshare")
        .args(["-Ur", PDFX_EXEC, "run"])
        .args(BARE.split(' '))
        .args(["--", "sh", "-c", script])
        .ran();
    assert_eq!(as_uid_0.ok(), "0\n0\n0\n0\n0\n1\n");
}

#[test]
fn tool_is_never_the_hosts_root() {
    let scratch = Scratch::new();
    chmod(scratch.write("shown/owner-only", "secret"), 0o600);
    scratch.workspace("job");
    let script = format!(
        "touch made; cat {}/shown/owner-only; test -w /proc/sys/kernel/shmmax && echo sysctl; true",
        scratch.path().display()
    );
    let printed = scratch.sh(&format!("{BARE} -w job --ro shown"), &script).ok();
    // An unprivileged caller's tool is that caller, which is the control.
    assert_eq!(printed, if is_root() { "" } else { "secret" });
    let expected = if is_root() { 65534 } else { rustix::process::geteuid().as_raw() };
    assert_eq!(scratch.host_sh("stat -c %u job/made").ok().trim(), expected.to_string());
}

#[test]
fn user_is_chosen_only_by_root_and_is_never_root() {
    let scratch = Scratch::new();
    scratch.run("--user 0:0", &["true"]).fails(125, "must not name uid or gid 0");
    let ran = scratch.sh("--user 4321:4322", "id -u; id -G");
    if is_root() {
        assert_eq!(ran.ok(), "4321\n4322\n");
        scratch.folder("roots");
        scratch.run("-w roots", &["true"]).fails(125, "chown -R 65534:65534");
        scratch.host_sh("mkdir theirs && chown 4400:4401 theirs").ok();
        assert_eq!(scratch.sh("-w theirs", "id -u; id -G").ok(), "4400\n4401\n");
        // Root can show a path under a folder that is closed to the tool's user.
        scratch.write("closed/fonts/a", "font");
        scratch.host_sh("chown 4400 closed && chmod 700 closed").ok();
        assert_eq!(
            scratch
                .run(
                    "--ro closed/fonts",
                    &["cat", scratch.join("closed/fonts/a").to_str().unwrap()]
                )
                .ok(),
            "font"
        );
    } else {
        ran.fails(125, "only root can choose its user");
    }
}

#[test]
fn network_is_off_unless_asked_for() {
    let scratch = Scratch::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    scratch.run("--network", &["bash", "-c", &connect]).ok();
    scratch.run("", &["bash", "-c", &connect]).fails(1, "not supported");
    scratch.run(BARE, &["bash", "-c", &connect]).fails(1, "unreachable");
}

#[test]
fn hosts_abstract_sockets_are_out_of_reach_with_the_network_on() {
    let scratch = Scratch::new();
    let name = format!("pdfx-test-{}", fastrand::u64(..));
    let _stream = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let _datagram =
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let has_scopes =
        scratch.run("", &["true"]).report["protections"]["landlock_abi"].as_u64() >= Some(6);
    for attempt in [format!("connect @{name}"), format!("datagram @{name}")] {
        assert_eq!(scratch.host_probe(&attempt), "ok\n");
        assert_eq!(scratch.probe(BARE, &attempt).ok(), "ECONNREFUSED\n");
        assert_eq!(scratch.probe("--network --landlock off", &attempt).ok(), "EAFNOSUPPORT\n");
        let landlock_alone = scratch.probe("--network --seccomp off", &attempt);
        if has_scopes {
            assert_eq!(landlock_alone.ok(), "EPERM\n");
        } else {
            landlock_alone.fails(125, "abstract Unix sockets");
        }
    }
    scratch.run(&format!("--network {BARE}"), &["true"]).fails(125, "abstract Unix sockets");
    scratch
        .run("--network --landlock off --allow-syscall socket", &["true"])
        .fails(125, "abstract Unix sockets");
}

#[test]
fn socket_file_under_a_read_only_path_cannot_be_connected_to() {
    // Below `/tmp` Landlock allows more, so both places count.
    for scratch in [Scratch::new(), Scratch::under("/var/tmp")] {
        let path = scratch.folder("shown/deep").join("socket");
        let _listener = UnixListener::bind(&path).unwrap();
        chmod(&path, 0o777);
        let attempt = format!("connect {}", path.display());
        assert_eq!(scratch.host_probe(&attempt), "ok\n");
        for options in ["--ro shown", "--ro shown --landlock off"] {
            scratch.sh(options, &format!("test -e {path:?}")).ok();
            assert_ne!(scratch.probe(options, &attempt).ok(), "ok\n");
        }
    }
}

#[test]
fn socket_file_beside_the_program_cannot_be_connected_to() {
    let scratch = Scratch::under("/var/tmp");
    scratch.folder("env/conda-meta");
    let tool = scratch.folder("env/bin").join("tool");
    scratch.command("cp").arg(probe()).arg(&tool).ran().ok();
    let path = scratch.folder("env/share/deep").join("socket");
    let _listener = UnixListener::bind(&path).unwrap();
    chmod(&path, 0o777);
    let attempt = [tool.to_str().unwrap(), "connect", path.to_str().unwrap()];
    assert_eq!(scratch.command(&tool).args(&attempt[1..]).ran().ok(), "ok\n");
    for options in ["", "--landlock off"] {
        let printed = scratch.run(options, &attempt).ok();
        assert!(["EACCES\n", "ECONNREFUSED\n", "EROFS\n"].contains(&&*printed), "{printed}");
    }
}

#[test]
#[ignore = "needs util-linux, mount and python3"]
fn socket_file_in_the_system_view_cannot_be_connected_to() {
    let scratch = Scratch::new();
    let serve = "import os, socket, sys
server = socket.socket(socket.AF_UNIX)
os.umask(0)
server.bind('/usr/local/share/a socket')
server.listen(8)
os.set_inheritable(server.fileno(), True)
os.execvp(sys.argv[1], sys.argv[1:])";
    scratch.write("serve.py", serve);
    let ran = scratch.host_sh_with_mounts(&format!(
        r#"cp "$PDFX" pdfx; cp {} probe; mount -t tmpfs none /usr/local/share
        /usr/bin/python3 serve.py sh -c 'for way in "" "./pdfx run --" "./pdfx run --landlock off --"; do
            $way ./probe connect "/usr/local/share/a socket"
        done'"#,
        probe()
    ));
    let printed = ran.ok();
    assert_eq!(Vec::from_iter(printed.lines().map(|line| line == "ok")), [true, false, false]);
}

#[test]
#[ignore = "needs util-linux and mount"]
fn services_own_executable_is_hidden_unless_it_is_the_program() {
    let ran = Scratch::new().host_sh_with_mounts(
        r#"cp "$PDFX" pdfx; mount -t tmpfs none /usr/local/lib; service=/usr/local/lib/service
        cp pdfx $service; mkdir -p env/conda-meta env/bin; cp pdfx /bin/sh env/bin
        is_seen='if test -s "$0"; then echo seen; else echo hidden; fi'
        ./pdfx run -- sh -c "$is_seen" $service
        $service run -- sh -c "$is_seen" $service
        ./pdfx run -- env/bin/sh -c "$is_seen" $PWD/env/bin/pdfx
        env/bin/pdfx run -- env/bin/sh -c "$is_seen" $PWD/env/bin/pdfx
        $service run -- $service --version > /dev/null
        $service check > /dev/null"#,
    );
    assert_eq!(ran.ok(), "seen\nhidden\nseen\nhidden\n");
}

#[test]
#[ignore = "needs util-linux and mount"]
fn secrets_of_services_and_runtimes_are_not_in_the_view() {
    let scratch = Scratch::new();
    let files = [
        "usr/local/lib/systemd/system/app.service",
        "usr/local/lib/environment.d/app.conf",
        "usr/local/lib/R/etc/Renviron.site",
        "usr/local/etc/java-17/management/jmxremote.password",
        "usr/local/etc/R/Rprofile.site",
        "usr/local/etc/R/Renviron.site",
    ];
    for file in files {
        scratch.write(file, "TOKEN=canary\nR_LIBS_SITE=/usr/lib/R\n");
    }
    let search =
        format!("sh -c 'cat /{} 2>&-; ls -A /usr/lib/systemd 2>&-; true'", files.join(" /"));
    let run = |way: &str| {
        let script =
            format!("cp \"$PDFX\" pdfx; mount --bind usr/local /usr/local; {way} {search}");
        scratch.host_sh_with_mounts(&script).ok()
    };
    assert_eq!(run("").matches("canary").count(), files.len());
    assert_eq!(run("./pdfx run --"), "R_LIBS_SITE=/usr/lib/R\n");
}

#[test]
#[ignore = "needs python3, and the examples built: cargo build --examples"]
fn interpreter_that_loads_the_library_stays_usable_for_children() {
    let scratch = Scratch::new();
    // The plug-in runs `true`, which here starts the interpreter that loaded it.
    scratch
        .host_sh(
            "mkdir own; printf '#!/bin/sh\\n/usr/bin/python3 -c 1' > own/true; chmod 755 own/true",
        )
        .ok();
    let plugin = std::path::Path::new(PDFX_EXEC).with_file_name("examples/libplugin.so");
    let mut python = scratch.command("/usr/bin/python3");
    python
        .args(["-c", "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).run_true())"])
        .arg(plugin);
    python.env("PATH", scratch.join("own")).env("PLUGIN_HELPER", PDFX_EXEC);
    assert_eq!(python.ran().ok(), "0\n");
}
