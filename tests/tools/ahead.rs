//! Each recipe gives the same result started ahead as cold, with two documents in turn.

use std::fs;
use std::path::Path;
use std::time::Duration;

use pdfx_sandbox::{Sandbox, Status, Stdio};

use crate::desk::{Desk, recipe};
use crate::support::{Scratch, eventually, fixture};

/// A second document of the same kind, or the same one if it is not an upload. A locked one needs
/// an `other.pdf` beside it.
fn other_document(path: &Path) -> Vec<u8> {
    let same = fs::read(path).unwrap();
    let with = |old, new| String::from_utf8_lossy(&same).replace(old, new).into_bytes();
    match path.extension().unwrap().to_str().unwrap() {
        _ if path.ends_with("locked.pdf") => fs::read(path.with_file_name("other.pdf")).unwrap(),
        "pdf" => fs::read(fixture("invoice.pdf")).unwrap(),
        "jpg" => fs::read(fixture("scan.png")).unwrap(),
        "png" => fs::read(fixture("photo.jpg")).unwrap(),
        "docx" => fs::read(fixture("doc.md")).unwrap(),
        "ps" | "tex" => with("4711", "815 and 16"),
        "md" => [&same[..], b"more words\n"].concat(),
        "srt" => with("-->", "--> 00:00:09,000\nOther\n\n2\n00:00:10,000 -->"),
        _ => same,
    }
}

/// How a command ended, and what it made.
type Result = (Status, Vec<Vec<u8>>);

/// Runs one `pdfx-exec run` of a recipe through the library. Returns whether it was started ahead.
fn run(sandbox: &Sandbox, desk: &Desk, words: &[String], is_other: bool) -> (bool, Result) {
    let (options, command) = words.split_at(words.iter().position(|word| word == "--").unwrap());
    let values = |flag| options.windows(2).filter(move |pair| pair[0] == flag).map(|pair| &pair[1]);
    let mut job = sandbox.job().unwrap();
    for path in values("-i").map(|name| desk.join(name)) {
        match is_other && path.is_file() {
            true => job.add_input(path.file_name().unwrap(), other_document(&path)).map(drop),
            false => job.add_input_path(path.file_name().unwrap(), &path).map(drop),
        }
        .unwrap();
    }
    let program =
        if command[1].contains('/') { desk.join(&command[1]) } else { (&command[1]).into() };
    let mut tool = job.command(program);
    for (name, value) in values("-e").filter_map(|variable| variable.split_once('=')) {
        tool.env(name, value);
    }
    tool.args(&command[2..]).env("OMP_THREAD_LIMIT", "1").stdin(Stdio::bytes("open sesame\n"));
    let outcome = tool.run().unwrap();
    // Some of the other documents are not of the kind that the tool reads.
    let may_fail = is_other && !values("-i").any(|name| name.ends_with(".pdf"));
    assert!(may_fail || outcome.success(), "{command:?}: {outcome:?}");
    let is_wanted =
        |name: &str| values("-o").any(|wanted| name.starts_with(wanted.split('*').next().unwrap()));
    let mut made = vec![outcome.stdout];
    for file in job.list_outputs().unwrap() {
        let name = file.name.to_str().unwrap();
        made.push(name.into());
        if is_wanted(name) {
            fs::write(desk.join(name), job.read_output(name).unwrap()).unwrap();
            made.push(desk.contents(name));
        }
    }
    (outcome.ahead, (outcome.status, made))
}

#[track_caller]
pub fn same_ahead_as_cold(before: &str, heading: &str) {
    let (scratch, script) = (Scratch::new(), format!("{before}\n{}", recipe(heading)));
    let desk = Desk::sandboxed(&script);
    let record =
        "run() { shift; printf '%s\\0' \"$@\" >> ../commands; printf '\\1' >> ../commands; }";
    desk.sh(&format!("{record}\n{}", script.replace("pdfx-exec run", "run run"))).ok();
    for command in desk.text("../commands").split_terminator('\x01') {
        let words = Vec::from_iter(command.split_terminator('\0').map(String::from));
        let sandbox = scratch.builder().ahead(1).build().unwrap();
        let cold = [false, true].map(|is_other| {
            let (was_ahead, result) = run(&sandbox, &desk, &words, is_other);
            assert!(!was_ahead, "{words:?}");
            result
        });
        if !words.contains(&"-i".into()) {
            continue;
        }
        assert!(cold[0] != cold[1], "the documents are alike: {words:?}");
        // Haskell's runtime sets a timer first, so pandoc must run cold.
        let can_wait = !words.contains(&"pandoc".into());
        // The first request comes while the tool starts, and the second once it waits.
        for (is_other, pause) in [(false, 0), (true, 400)].into_iter().skip(usize::from(!can_wait))
        {
            // On a busy machine, a child's exit can interrupt a script's call, and the tool is discarded.
            let as_expected = (0..4).any(|_| {
                eventually("the tool is started", || sandbox.ahead_ready() == 1);
                std::thread::sleep(Duration::from_millis(pause));
                let (was_ahead, result) = run(&sandbox, &desk, &words, is_other);
                assert!(result == cold[usize::from(is_other)], "{words:?}");
                assert!(can_wait || !was_ahead, "{words:?}");
                was_ahead || !can_wait
            });
            assert!(as_expected, "never started ahead: {words:?}");
        }
    }
}
