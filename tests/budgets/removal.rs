//! Removing whatever a tool made, and what a killed service left.

use std::fmt::Write;

use pdfx_sandbox::{Delivery, LandlockMode, Replace, Wanted};

use crate::support::*;

fn remove_deep_tree(levels: u32, scratch: fn() -> Scratch) {
    in_own_process("prlimit --nofile=64", || {
        let on_small_stack = std::thread::Builder::new().stack_size(256 * 1024).spawn(move || {
            let scratch = scratch();
            // Landlock climbs the whole tree for each new folder, which makes building it quadratic.
            let builder = scratch.builder().files(u64::MAX).landlock(LandlockMode::Off);
            let job = builder.build().unwrap().job().unwrap();
            job.command(probe())
                .args(["deep", &levels.to_string()])
                .run()
                .unwrap()
                .ensure_success()
                .unwrap();
            job.cleanup().unwrap();
            assert_eq!(scratch.leftovers().len(), 0);
        });
        on_small_stack.unwrap().join().unwrap();
    });
}

#[test]
fn deep_tree_of_closed_folders_is_removed_with_little_stack_and_few_descriptors() {
    remove_deep_tree(2_000, Scratch::new);
}

#[test]
#[ignore = "takes many seconds"]
fn tree_100_000_deep_is_removed() {
    // On a disk that discards each freed block, it takes minutes.
    remove_deep_tree(100_000, || Scratch::under("/dev/shm"));
}

#[test]
fn failed_removal_is_reported() {
    let unshare = if is_root() { "unshare -m" } else { "unshare -Urm" };
    in_own_process(unshare, || {
        let scratch = Scratch::new();
        scratch.write("outside/file", "kept");
        let sandbox = scratch.builder().build().unwrap();
        let mut job = sandbox.job().unwrap();
        job.add_input("folder/a", "").unwrap();
        scratch.host_sh("mount --bind outside tmp/*/*/*/folder").ok();
        assert!(job.cleanup().unwrap_err().to_string().contains("cannot remove the job's folder"));
        assert_eq!(scratch.read("outside/file"), "kept");
        scratch.host_sh("umount tmp/*/*/*/folder").ok();
    });
}

#[test]
fn killed_services_workspaces_are_swept_and_live_ones_are_not() {
    let scratch = Scratch::new();
    scratch.write("dead", "");
    let mut live = scratch.builder().build().unwrap().job().unwrap();
    live.add_input("live", "").unwrap();
    let seconds = unique_seconds();
    let mut caller = scratch.pdfx("run", "-i dead -- sleep").arg(&seconds).spawn().unwrap();
    let documents = || scratch.host_sh("find tmp -type f -printf '%f\n' | sort").ok();
    eventually("the input is copied", || documents() == "dead\nlive\n");
    caller.kill().unwrap();
    caller.wait().unwrap();
    eventually("the job ends", || processes_with(&seconds).is_empty());
    assert_eq!(documents(), "dead\nlive\n");
    scratch.run("", &["true"]).ok();
    assert_eq!(documents(), "live\n");
}

#[test]
fn folder_that_others_can_enter_is_neither_used_nor_swept() {
    let scratch = Scratch::new();
    let squatted = format!("tmp/pdfx-sandbox-{}", rustix::process::geteuid().as_raw());
    scratch.write(format!("{squatted}/pdfx-theirs/file"), "theirs");
    chmod(scratch.join(&squatted), 0o777);
    let job = scratch.builder().build().unwrap().job().unwrap();
    job.command("true").run().unwrap().ensure_success().unwrap();
    assert_eq!(
        scratch.host_sh(&format!("cd {squatted}; find . -mindepth 1")).ok(),
        "./pdfx-theirs\n./pdfx-theirs/file\n"
    );
}

/// A script that makes a tree of links, FIFOs, folders and modes from a few names.
fn hostile_script(random: &mut fastrand::Rng, outside: &str) -> String {
    let path = |random: &mut fastrand::Rng| {
        (0..random.usize(1..4))
            .map(|_| ["a", "b", "c"][random.usize(..3)])
            .collect::<Vec<_>>()
            .join("/")
    };
    let mut script = String::from("exec 2>&-\n");
    for _ in 0..25 {
        let targets = [
            outside.into(),
            format!("{outside}/a"),
            format!("{outside}/b/c"),
            "../../../../outside".into(),
            "..".into(),
            path(random),
        ];
        let (name, target) = (path(random), &targets[random.usize(..targets.len())]);
        match random.u8(..8) {
            0 | 1 => writeln!(script, "mkdir -p {name}"),
            2 | 3 => writeln!(script, "ln -sT {target} {name}"),
            4 | 5 => writeln!(script, "test -e {name} || (echo inside > {name})"),
            6 => writeln!(script, "mkfifo {name}"),
            _ => writeln!(script, "chmod {} {name}", ["0", "100", "400", "500"][random.usize(..4)]),
        }
        .unwrap();
    }
    script
}

#[test]
fn no_generated_tree_makes_reading_or_removal_touch_anything_outside() {
    let scratch = Scratch::new();
    scratch.write("outside/a", "outside\n");
    scratch.write("outside/b/c", "outside\n");
    let outside = || scratch.host_sh("find outside -printf '%p %m %s %C@\n' | sort").ok();
    let (before, sandbox) = (outside(), scratch.builder().build().unwrap());
    let (mut read, mut refused) = (0, 0);
    for seed in 0..30 {
        let script = hostile_script(
            &mut fastrand::Rng::with_seed(seed),
            scratch.join("outside").to_str().unwrap(),
        );
        let job = sandbox.job().unwrap();
        job.command("sh").args(["-c", &script]).run().unwrap();
        let listed = job.list_outputs().unwrap().into_iter().map(|file| file.name);
        for name in listed.chain(
            ["a", "b", "c", "a/a", "b/a", "c/a", "a/c", "a/b/c", "b/b/c", "c/b/c"].map(Into::into),
        ) {
            match job.read_output(&name) {
                Ok(contents) => {
                    assert_eq!(contents, b"inside\n", "seed {seed}: {name:?}");
                    read += 1;
                }
                Err(error) => {
                    refused += usize::from(error.kind() == pdfx_sandbox::ErrorKind::OutputUnsafe)
                }
            }
        }
        let _ = job.deliver(&Delivery {
            outputs: vec![Wanted::parse("**").unwrap()],
            folder: scratch.join(format!("out/{seed}")),
            replace: Replace::Always,
        });
        job.cleanup().unwrap();
    }
    assert!(read > 10 && refused > 10, "{read} read, {refused} refused");
    assert_eq!(outside(), before);
    assert_eq!(scratch.host_sh("grep -rs outside out; find tmp -mindepth 3").stdout, "");
}
