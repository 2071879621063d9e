//! Real tools, large data and large numbers, against the same work unsandboxed.

use std::time::Duration;

use pdfx_sandbox::{Sandbox, Stdio};

use crate::Bench;
use crate::contenders::is_installed;
use crate::measure::{Contender, by_turns, print, succeed};

const REST: Duration = Duration::from_millis(20);

fn compare(bench: &Bench, title: &str, rounds: usize, scripts: &[(&str, String)]) {
    let contenders =
        scripts.iter().map(|(name, script)| Contender::command(name, bench.sh(script)));
    print(title, &by_turns(rounds, REST, contenders.collect()), &[]);
}

pub fn tools(bench: &Bench) {
    let line = "The quick brown fox jumps over the lazy dog, and the invoice is due in March.";
    for pages in [1, 500] {
        let text = format!("{}\x0c", format!("{line}\n").repeat(50)).repeat(pages);
        std::fs::write("text.txt", text.trim_end_matches('\x0c')).unwrap();
        // Both sides start from a prepared profile.
        succeed(&mut bench.sh("mkdir -p home; HOME=$PWD/home soffice --headless --convert-to pdf text.txt; mv text.pdf in.pdf"));
        for (flags, command) in [
            ("-i in.pdf -o in.txt", "pdftotext in.pdf"),
            ("-i in.pdf -o out.pdf", "qpdf --linearize in.pdf out.pdf"),
            ("-i in.pdf -o out.pdf", "gs -q -sDEVICE=pdfwrite -o out.pdf in.pdf"),
            (
                "-i text.txt -o text.pdf --home-template home",
                "soffice --headless --convert-to pdf text.txt",
            ),
        ] {
            let scripts = [
                ("unsandboxed", format!("HOME=$PWD/home exec {command}")),
                ("pdfx-exec run", format!("exec $PDFX run {flags} -- {command}")),
            ];
            compare(
                bench,
                &format!("{}, {pages} pages", command.split(' ').next().unwrap()),
                if pages == 1 { 9 } else { 5 },
                &scripts,
            );
        }
    }
    for command in [
        "dd if=/dev/zero of=/dev/null bs=1 count=5000000",
        "sh -c 'for i in 1 2 3; do find /usr/share -type f -size -9k -exec cat {} + > /dev/null; done; true'",
    ] {
        let scripts = [
            ("unsandboxed", format!("exec {command}")),
            ("pdfx-exec run", format!("exec $PDFX run -- {command}")),
            ("--seccomp off", format!("exec $PDFX run --seccomp off -- {command}")),
        ];
        compare(bench, &format!("Syscall-heavy: {}", &command[..24]), 7, &scripts);
    }
    if is_installed("ffmpeg") {
        let run = |view| format!("exec $PDFX run --view {view} -- ffmpeg -version");
        compare(
            bench,
            "ffmpeg -version",
            15,
            &[
                ("unsandboxed", "exec ffmpeg -version".into()),
                ("system", run("system")),
                ("minimal", run("minimal")),
            ],
        );
    }
}

pub fn data(bench: &Bench) {
    succeed(&mut bench.sh("head -c 1G /dev/urandom > big"));
    let run = "$PDFX run --max-stdout unlimited";
    let count = "dd of=/dev/null bs=128k status=none";
    let produce = "dd if=/dev/zero bs=128k count=8192 status=none";
    compare(
        bench,
        "1 GiB into stdin",
        5,
        &[
            ("a cat pipe", format!("cat big | {count}")),
            ("run, from a pipe", format!("cat big | {run} -- {count}")),
            ("run, from a file", format!("{run} -- {count} < big")),
        ],
    );
    let sandbox = Sandbox::builder().max_stdout(u64::MAX).build().unwrap();
    let streamed = || {
        let job = sandbox.job().unwrap();
        let mut child =
            job.command("sh").args(["-c", produce]).stdout(Stdio::piped()).spawn().unwrap();
        succeed(bench.command(count).stdin(child.stdout.take().unwrap()));
        assert!(child.wait().unwrap().success());
    };
    let outward = vec![
        Contender::command("a cat pipe", bench.sh(&format!("{produce} | cat | {count}"))),
        Contender::command("a plain pipe", bench.sh(&format!("{produce} | {count}"))),
        Contender::command("run", bench.sh(&format!("{run} -- {produce} | {count}"))),
        Contender::new("library, piped", streamed),
    ];
    print("1 GiB out of stdout", &by_turns(5, REST, outward), &[]);
    compare(
        bench,
        "1 GiB input",
        11,
        &[
            ("cp and rm", "cp big copy; rm copy".into()),
            ("run", format!("{run} -i big -- true")),
            ("run --in-memory", format!("{run} --in-memory -i big -- true")),
        ],
    );
    compare(
        bench,
        "1 GiB output",
        11,
        &[
            ("write, cp and rm", format!("{produce} of=made; cp made copy; rm made copy")),
            ("run", format!("{run} -o made -- {produce} of=made; rm made")),
            ("run --in-memory", format!("{run} --in-memory -o made -- {produce} of=made; rm made")),
        ],
    );
    compare(
        bench,
        "A small job",
        200,
        &[
            ("folder", "exec $PDFX run -i invoice.pdf -o copy -- cp invoice.pdf copy".into()),
            (
                "--in-memory",
                "exec $PDFX run --in-memory -i invoice.pdf -o copy -- cp invoice.pdf copy".into(),
            ),
        ],
    );
}

/// Each at a tenth of its size too: the second time should be at most ten times the first.
pub fn scale(bench: &Bench) {
    let tenfold = |title: &str, size: usize, script: &dyn Fn(usize) -> String| {
        let names = [size / 10, size].map(|size| size.to_string());
        compare(bench, title, 3, &[(&names[0], script(size / 10)), (&names[1], script(size))]);
    };
    succeed(
        &mut bench.sh(
            "for n in 100 1000 10000; do mkdir -p d$n; (cd d$n; seq $n | split -l 1 -a 4); done",
        ),
    );
    tenfold("Files copied three times, unsandboxed", 10_000, &|size| {
        format!("cp -r d{size} a; cp -r a b; cp -r b c; rm -r a b c")
    });
    tenfold("Small inputs and outputs", 10_000, &|size| {
        format!("$PDFX run -i d{size} -o 'out/*' -- cp -r d{size} out; rm -r out")
    });
    tenfold("--ro paths", 1000, &|size| {
        format!("exec $PDFX run $(printf -- '--ro %s ' d{size}/*) -- true")
    });
    tenfold("Jobs of 0.2 s, all at once", 200, &|size| {
        format!("exec $PDFX batch -j {size} --each $(ls d1000/* | head -{size}) -- sleep 0.2")
    });
    // The mounts are made in a namespace of the benchmark's own, each doubling what is there.
    for (doublings, mounts) in [(9, 512), (12, 4096), (13, 8192)] {
        let script = format!(
            "mkdir -p m; mount -t tmpfs none m; for i in $(seq {doublings}); do mkdir m/$i; mount --rbind m m/$i; done
            start=$(date +%s%N); for i in $(seq 50); do $PDFX run -- true; done; echo $((($(date +%s%N) - start) / 50000))"
        );
        let printed =
            succeed(bench.command("unshare -Urm sh -ec").arg(script).env("PDFX", &bench.pdfx_exec));
        println!(
            "{mounts} unrelated mounts: {} microseconds a run",
            String::from_utf8_lossy(&printed).trim()
        );
    }
}
