//! `status`: what a server is doing. It fails if none answers, so it is the health check too.

use std::collections::BTreeMap;

use pdfx_sandbox::Result;
use pdfx_sandbox::task::wire::ServerStatus;
use pdfx_sandbox::task::{Client, Done, json_line};

use crate::options::ConnectArgs;
use crate::usage;

#[derive(clap::Args)]
pub struct Args {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    /// Print it in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    #[command(flatten)]
    connect: ConnectArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    let socket = args.connect.socket().ok_or_else(|| {
        usage("status needs a server's socket").with_hint("pass --connect PATH, or set PDFX_SOCKET")
    })?;
    let text = match Client::new(socket, Default::default(), &[])?.status() {
        Ok(status) if args.json => json_line(&status),
        Ok(status) if args.prometheus => for_prometheus(&status).into(),
        Ok(status) => for_people(&status).into(),
        Err(problem) => {
            let done = Done::from(problem);
            crate::report::tell(&done);
            return Ok(done.exit_status());
        }
    };
    crate::print(&text).map(|()| 0)
}

fn for_people(status: &ServerStatus) -> String {
    let list = |counts: &BTreeMap<String, u64>| {
        let counts = counts.iter().filter(|(_, count)| **count > 0);
        let counts: Vec<_> = counts.map(|(name, count)| format!("{count} {name}")).collect();
        if counts.is_empty() { "none".into() } else { counts.join(", ") }
    };
    let rows = [
        ("release", status.release.clone()),
        ("uptime", format!("{}s", status.uptime_seconds)),
        ("running", format!("{} of {}", status.running, status.max_running)),
        ("queued", format!("{} of {}", status.queued, status.max_queued)),
        ("warm", status.warm.to_string()),
        ("outcomes", list(&status.outcomes)),
        ("limits", list(&status.limits)),
        ("errors", list(&status.errors)),
    ];
    rows.map(|(name, value)| format!("{name:9}{value}\n")).concat()
}

fn for_prometheus(status: &ServerStatus) -> String {
    let head = |name: &str, help: &str| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP pdfx_{name} {help}.\n# TYPE pdfx_{name} {kind}\n")
    };
    let single = [
        ("uptime_seconds", "Time since the server started", status.uptime_seconds as f64),
        ("jobs_running", "Jobs that have a turn", status.running as f64),
        ("jobs_running_max", "The cap on running jobs", status.max_running as f64),
        ("jobs_queued", "Jobs that wait for a turn", status.queued as f64),
        ("jobs_queued_max", "The cap on queued jobs", status.max_queued as f64),
        ("sandboxes_warm", "Sandboxes that are ready", status.warm as f64),
        ("queued_seconds_total", "Time that ended jobs waited", status.queued_seconds),
        ("wall_seconds_total", "Time that ended jobs ran", status.wall_seconds),
        ("cpu_seconds_total", "CPU time of ended jobs", status.cpu_seconds),
    ];
    let labelled = [
        ("jobs_total", "Ended jobs", "outcome", &status.outcomes),
        ("limits_total", "Jobs that a limit stopped", "limit", &status.limits),
        ("errors_total", "Jobs that ended with an error", "code", &status.errors),
    ];
    let single =
        single.map(|(name, help, value)| format!("{}pdfx_{name} {value}\n", head(name, help)));
    let labelled = labelled.map(|(name, help, label, counts)| {
        let lines =
            counts.iter().map(|(key, count)| format!("pdfx_{name}{{{label}={key:?}}} {count}\n"));
        head(name, help) + &String::from_iter(lines)
    });
    single.concat() + &labelled.concat()
}
