//! Real tools through a server that starts them ahead, against the same tools unsandboxed.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Bench;
use crate::contenders::is_installed;
use crate::measure::{Contender, by_turns, machine_cpu, print, rounds, succeed, timed};
use crate::server::{CONNECT, Server};

const SERVER: &str = "--ahead 4 --home-template home -e OMP_THREAD_LIMIT=1";
const SOFFICE: &str = "soffice --headless --convert-to pdf doc.docx";
/// The files, the command, and the milliseconds between two jobs. The mean is over the first seven.
const TOOLS: &[(&str, &str, u64)] = &[
    ("-i invoice.pdf -o out.txt", "pdftotext invoice.pdf out.txt", 100),
    ("-i invoice.pdf -o out.png", "gs -q -sDEVICE=pnggray -r50 -o out.png invoice.pdf", 200),
    ("-i photo.jpg -o out.jpg", "vips thumbnail photo.jpg out.jpg 200", 200),
    ("-i clip.mp4 -o out.png", "ffmpeg -nostdin -y -v error -i clip.mp4 -frames:v 1 out.png", 300),
    ("-i photo.jpg", "exiftool -json photo.jpg", 200),
    ("-i scan.png -o out.txt", "tesseract scan.png out", 300),
    ("-i doc.docx -o doc.pdf", SOFFICE, 1500),
    ("-i invoice.pdf -o out.pdf", "qpdf --linearize invoice.pdf out.pdf", 100),
    ("-i photo.jpg -o out.jpg", "convert photo.jpg -resize 200x200 out.jpg", 100),
    ("-i doc.docx -o out.html", "pandoc doc.docx -o out.html", 200),
];

fn both_ways(bench: &Bench, flags: &str, line: &str) -> [std::process::Command; 2] {
    let mut unsandboxed = bench.command(line);
    unsandboxed.env("HOME", bench.folder.join("home")).env("OMP_THREAD_LIMIT", "1");
    [unsandboxed, bench.command(&format!("{CONNECT} {flags} -- {line}"))]
}

fn serve(bench: &Bench, options: &str) -> Server {
    succeed(&mut bench.sh(&format!("mkdir -p home; HOME=$PWD/home {SOFFICE}")));
    Server::start(bench, options)
}

/// A LibreOffice that stays alive for every document, with no isolation.
struct Resident(Child);

impl Drop for Resident {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

pub fn latency(bench: &Bench) {
    let (_server, mut speeds) = (serve(bench, SERVER), Vec::new());
    for &(flags, line, pause) in TOOLS {
        let [unsandboxed, mut ahead] = both_ways(bench, flags, line);
        succeed(&mut ahead);
        let mut contenders = vec![
            Contender::command("unsandboxed", unsandboxed),
            Contender::command("started ahead", ahead),
        ];
        let _resident = (line == SOFFICE && is_installed("unoserver")).then(|| {
            let resident =
                Resident(bench.command("unoserver").stderr(Stdio::null()).spawn().unwrap());
            // Its client tries again only every ten seconds.
            std::thread::sleep(Duration::from_secs(12));
            contenders.push(Contender::command(
                "unoserver",
                bench.command("unoconvert doc.docx doc.pdf"),
            ));
            resident
        });
        let timings = by_turns(rounds(9), Duration::from_millis(pause), contenders);
        print(line.split(' ').next().unwrap(), &timings, &["unsandboxed"]);
        speeds.push(timings[0].percentile(50) / timings[1].percentile(50));
    }
    println!(
        "\nGeometric mean of the first seven: {:.2}x",
        speeds[..7].iter().product::<f64>().powf(1.0 / 7.0)
    );
    std::thread::sleep(Duration::from_secs(2));
    let before = machine_cpu();
    std::thread::sleep(Duration::from_secs(5));
    println!("The machine's CPU in 5 s with four tools waiting: {:?}", machine_cpu() - before);
}

/// With every core in use, and for a job that makes very many file calls.
pub fn cost(bench: &Bench) {
    let cores = std::thread::available_parallelism().unwrap().get();
    for options in [SERVER.replace("--ahead 4", "--ahead 0"), SERVER.into()] {
        let _server = serve(bench, &options);
        println!("\n| {} | unsandboxed | server |\n|---|---|---|", &options[..9]);
        for (flags, line, _) in [TOOLS[0], TOOLS[4]] {
            let rate = |way: usize| {
                let work = || {
                    (0..100).for_each(|_| drop(succeed(&mut both_ways(bench, flags, line)[way])))
                };
                let time = timed(|| {
                    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))))
                });
                (100 * cores) as f64 / time.as_secs_f64()
            };
            println!(
                "| {}, jobs a second | {:.0} | {:.0} |",
                line.split(' ').next().unwrap(),
                rate(0),
                rate(1)
            );
        }
        let many = both_ways(bench, "-i photo.jpg", "perl -e stat(q(photo.jpg))for(1..200000)");
        let [unsandboxed, served] = many.map(|mut command| {
            [(); 7].map(|()| {
                std::thread::sleep(Duration::from_millis(100));
                timed(|| drop(succeed(&mut command))).as_millis()
            })
        });
        println!(
            "| 200,000 `stat` calls, ms for each of seven jobs | {unsandboxed:?} | {served:?} |"
        );
    }
}
