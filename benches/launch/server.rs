//! What a job costs through `serve --socket`.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Bench;
use crate::contenders::{BWRAP, MINIJAIL, View, is_installed, peers_folder};
use crate::measure::{Contender, REST, by_turns, print, rounds, succeed};

pub const CONNECT: &str = "pdfx-exec run --connect server.sock";

pub struct Server(Child);

impl Server {
    /// It listens on `server.sock`.
    pub fn start(bench: &Bench, options: &str) -> Self {
        let mut command = bench.command(&format!("pdfx-exec serve --socket server.sock {options}"));
        let mut server = Self(command.stderr(Stdio::null()).spawn().unwrap());
        while !bench
            .command("pdfx-exec status --connect server.sock")
            .output()
            .unwrap()
            .status
            .success()
        {
            assert!(server.0.try_wait().unwrap().is_none(), "the server has ended");
        }
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

/// The peers get their lean view.
pub fn latency(bench: &Bench) {
    let (_server, peers) = (Server::start(bench, ""), View::lean().peers(&peers_folder(bench)));
    let mut jobs = vec![("/usr/bin/true", "")];
    if is_installed("pdftotext") {
        jobs.push((
            "/usr/bin/pdftotext /work/invoice.pdf /work/out.txt",
            "-i invoice.pdf -o out.txt",
        ));
    }
    for (line, flags) in jobs {
        let after = |name: &str, start: &str| {
            Contender::command(name, bench.command(&format!("{start} {line}")))
        };
        let mut contenders =
            vec![Contender::command("unsandboxed", bench.command(&line.replace("/work/", "")))];
        contenders.extend(peers.iter().take(2).map(|(name, start)| after(name, start)));
        contenders.push(after("pdfx-exec run", &format!("pdfx-exec run {flags} --")));
        contenders.push(after("pdfx-exec run --connect", &format!("{CONNECT} {flags} --")));
        print(line, &by_turns(rounds(300), REST, contenders), &[BWRAP, MINIJAIL]);
    }
}

pub fn data(bench: &Bench) {
    let bytes = std::env::var("PDFX_BENCH_BYTES").unwrap_or("1G".into());
    let server = Server::start(bench, "--max-stdout 2G");
    succeed(&mut bench.sh(&format!("head -c {bytes} /dev/urandom > large")));
    let jobs = [
        ("in and out as files", "RUN -i large -o copy -- mv large copy; rm copy"),
        ("through stdin and stdout", "cat large | RUN --max-stdout 2G -- cat | wc -c"),
    ];
    for (how, script) in jobs {
        let contender = |start: &str| {
            Contender::command(
                start,
                bench.sh(&script.replace("RUN", &start.replace("pdfx-exec", "$PDFX"))),
            )
        };
        let timings = by_turns(
            rounds(5),
            Duration::from_secs(1),
            ["pdfx-exec run", CONNECT].map(contender).into(),
        );
        print(&format!("{bytes} {how}"), &timings, &[]);
    }
    std::fs::remove_file("large").unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.0.id())).unwrap();
    println!("server: {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}
