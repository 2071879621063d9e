//! What starting a job costs.

use std::time::Duration;

use pdfx_sandbox::Sandbox;
use serde_json::json;

use crate::contenders::{BWRAP, MINIJAIL, Serve, View, is_installed, library_job, peers_folder};
use crate::measure::{
    Contender, REST, by_turns, children, machine_cpu, print, rounds, succeed, timed,
};
use crate::{Bench, chart};

const TRUE: &str = "/usr/bin/true";
const CALLERS: usize = 4;

fn cold() -> Sandbox {
    Sandbox::builder().build().unwrap()
}

fn warm(sandboxes: usize) -> Sandbox {
    Sandbox::builder().warm(sandboxes).build().unwrap()
}

pub fn latency(bench: &Bench) {
    let work = peers_folder(bench);
    let (cold, warm, pdf) = (cold(), warm(2), std::fs::read("invoice.pdf").unwrap());
    let mut jobs = vec![(TRUE, None, "")];
    if is_installed("pdftotext") {
        jobs.push(("/usr/bin/pdftotext invoice.pdf -", Some(&pdf[..]), "-i invoice.pdf"));
    }
    for (line, input, flags) in jobs {
        let words: Vec<_> = line.split(' ').collect();
        let inside = line.replace("invoice", "/work/invoice");
        let mut contenders = vec![Contender::command("unsandboxed", bench.command(line))];
        let mut add = |name: &str, start: &str| {
            contenders.push(Contender::command(name, bench.command(&format!("{start} {inside}"))))
        };
        View::lean().peers(&work).iter().for_each(|(name, start)| add(name, start));
        for (name, start) in View::ours().peers(&work).iter().take(2) {
            add(&format!("{name}, our view"), start);
        }
        add("pdfx-exec run", &format!("pdfx-exec run {flags} --"));
        add("pdfx-exec run --in-memory", &format!("pdfx-exec run --in-memory {flags} --"));
        add("pdfx-exec run -w", &format!("pdfx-exec run -w {work} --"));
        let mut serve = Serve::start(bench.command("pdfx-exec serve"));
        let request =
            json!({"command": words, "inputs": Vec::from_iter(input.map(|_| "invoice.pdf"))});
        contenders.extend([
            Contender::new("pdfx library, cold", || _ = library_job(&cold, input, &words)),
            Contender::new("pdfx library, warm", || _ = library_job(&warm, input, &words)),
            Contender::new("pdfx-exec serve", move || _ = serve.ask(&request)),
        ]);
        #[cfg(feature = "tokio")]
        contenders.extend(
            [("pdfx async, cold", &cold), ("pdfx async, warm", &warm)]
                .map(|(name, sandbox)| asynchronous(name, sandbox, input, &words)),
        );
        let timings = by_turns(rounds(if input.is_some() { 100 } else { 300 }), REST, contenders);
        print(line, &timings, &[BWRAP, MINIJAIL]);
        if input.is_none() {
            chart::draw("Median time to run /usr/bin/true", &timings);
        }
    }
    resident_sets(bench);
}

#[cfg(feature = "tokio")]
fn asynchronous<'a>(
    name: &str,
    sandbox: &Sandbox,
    input: Option<&'a [u8]>,
    words: &'a [&str],
) -> Contender<'a> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let sandbox = pdfx_sandbox::tokio::Sandbox::from(sandbox.clone());
    Contender::new(name, move || {
        runtime.block_on(async {
            let mut job = sandbox.job().await.unwrap();
            if let Some(bytes) = input {
                job.add_input("invoice.pdf", bytes.to_vec()).await.unwrap();
            }
            assert!(job.command(words[0]).args(&words[1..]).run().await.unwrap().success());
        });
    })
}

fn resident_sets(bench: &Bench) {
    let mut run = bench.command("pdfx-exec run -- sleep 0.5").spawn().unwrap();
    std::thread::sleep(Duration::from_millis(300));
    let processes = std::iter::successors(Some(run.id()), |parent| children(*parent).pop());
    for (role, process) in ["pdfx-exec run", "supervisor", "init"].into_iter().zip(processes) {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        println!("{role}: {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
    }
    run.wait().unwrap();
}

fn in_parallel(jobs: usize, job: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        (0..CALLERS).for_each(|_| _ = scope.spawn(|| (0..jobs / CALLERS).for_each(|_| job())))
    });
}

pub fn sustained(bench: &Bench) {
    const JOBS: usize = 400;
    let (work, cold, warm) = (peers_folder(bench), cold(), warm(CALLERS));
    succeed(&mut bench.sh(&format!("mkdir -p each; cd each; seq {JOBS} | xargs touch")));
    let spawning = |name: &str, start: &str| {
        let line = format!("{start} {TRUE}");
        Contender::new(name, move || in_parallel(JOBS, || drop(succeed(&mut bench.command(&line)))))
    };
    let mut contenders = vec![spawning("unsandboxed", "")];
    contenders.extend(View::lean().peers(&work).iter().map(|(name, start)| spawning(name, start)));
    contenders.extend([
        spawning("pdfx-exec run", "pdfx-exec run --"),
        Contender::new("pdfx library", || {
            in_parallel(JOBS, || _ = library_job(&cold, None, &[TRUE]))
        }),
        Contender::new("pdfx library, warm(4)", || {
            in_parallel(JOBS, || _ = library_job(&warm, None, &[TRUE]))
        }),
        Contender::command(
            "pdfx-exec batch",
            bench.command(&format!("pdfx-exec batch -j {CALLERS} --each each -- {TRUE}")),
        ),
    ]);
    let rounds = rounds(5).min(5);
    let mut cpu = vec![Duration::ZERO; contenders.len()];
    let counted = contenders.into_iter().zip(&mut cpu).map(|(mut contender, cpu)| {
        let run = move || {
            let before = machine_cpu();
            let time = (contender.run)();
            // The kernel frees namespaces after the job has ended.
            std::thread::sleep(Duration::from_millis(100));
            *cpu += machine_cpu() - before;
            time
        };
        Contender { name: contender.name, run: Box::new(run) }
    });
    let timings = by_turns(rounds, Duration::ZERO, counted.collect());
    println!("\n| {CALLERS} callers | jobs a second | CPU ms a job |\n|---|---|---|");
    for (timing, cpu) in timings.iter().zip(cpu) {
        let (rate, cpu) = (
            JOBS as f64 * 1e3 / timing.percentile(50),
            cpu.as_secs_f64() * 1e3 / ((rounds + 1) * JOBS) as f64,
        );
        println!("| {} | {rate:.0} | {cpu:.2} |", timing.name);
    }
}

pub fn drift(_: &Bench) {
    const JOBS: usize = 2000;
    let sandbox = cold();
    let rate = |_| {
        JOBS as f64
            / timed(|| in_parallel(JOBS, || _ = library_job(&sandbox, None, &[TRUE]))).as_secs_f64()
    };
    println!(
        "\nJobs a second, for each {JOBS} of 20,000: {:.0?}",
        (0..10).map(rate).collect::<Vec<_>>()
    );
}

pub fn heavy_caller(bench: &Bench) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).unwrap();
    // `serve` is a small process throughout, and so shows how much the machine itself has drifted.
    let measure = |title| {
        let (sandbox, mut serve) =
            (cold(), Serve::start(bench.command("pdfx-exec serve --warm 0")));
        let contenders = vec![
            Contender::new("a small caller (serve, cold)", move || {
                _ = serve.ask(&json!({"command": [TRUE]}))
            }),
            Contender::new("pdfx library, cold", || _ = library_job(&sandbox, None, &[TRUE])),
        ];
        print(title, &by_turns(rounds(300), REST, contenders), &[]);
    };
    measure("Small heap");
    let heap = std::hint::black_box(vec![1u8; 2 << 30]);
    let sockets: Vec<_> =
        (0..5000).map(|_| std::os::unix::net::UnixStream::pair().unwrap()).collect();
    measure("2 GiB heap and 10,000 sockets");
    drop((heap, sockets));
}

pub fn bwrap_front_end(bench: &Bench) {
    let work = peers_folder(bench);
    let least = View::ours().least().bwrap_flags(&work);
    let binds = |count: usize| {
        format!(
            "{least} {}",
            (0..count)
                .map(|number| format!("--ro-bind /usr/bin /many/{number} "))
                .collect::<String>()
        )
    };
    for (title, flags, rounds) in [
        ("Our view", View::ours().bwrap_flags(&work), 200),
        ("/usr only", least.clone(), 200),
        ("200 binds", binds(200), 10),
        ("2,000 binds", binds(2000), 2),
    ] {
        let contenders = ["bwrap", "pdfx-exec bwrap"]
            .map(|name| Contender::command(name, bench.command(&format!("{name} {flags} {TRUE}"))));
        print(title, &by_turns(rounds, REST, contenders.into()), &["bwrap"]);
    }
}
