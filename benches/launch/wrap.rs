//! What a shim costs over `run`.

use crate::Bench;
use crate::contenders::is_installed;
use crate::measure::{Contender, REST, by_turns, print, rounds, succeed};
use crate::server::Server;

pub fn latency(bench: &Bench) {
    let _server = Server::start(bench, "");
    succeed(&mut bench.command("pdfx-exec shim shims true pdftotext"));
    let mut jobs = vec![("true", "")];
    if is_installed("pdftotext") {
        jobs.push(("pdftotext invoice.pdf out.txt", "-i invoice.pdf -o out.txt"));
    }
    for (line, flags) in jobs {
        for (how, socket) in [("alone", ""), ("through the server", "server.sock")] {
            let contender = |(name, line): (&str, String)| {
                let mut command = bench.command(&line);
                command.env("PDFX_SOCKET", socket);
                Contender::command(name, command)
            };
            let lines = [
                ("pdfx-exec run", format!("pdfx-exec run {flags} -- {line}")),
                ("a shim", format!("shims/{line}")),
            ];
            let timings = by_turns(rounds(300), REST, lines.map(contender).into());
            print(&format!("{line}, {how}"), &timings, &[]);
        }
    }
}
