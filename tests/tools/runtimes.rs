//! What runtimes and wrappers ask of their machine: memory, watches, descriptors, a loopback, and a
//! place to unpack code.

use crate::desk::{Desk, same_both_ways};
use crate::support::fixture;

fn java(arguments: &str) -> String {
    format!(
        "mkdir -p in; cp {:?} in
        pdfx-exec run $OPTIONS -i in -- java in/Runtimes.java {arguments}",
        fixture("Runtimes.java")
    )
}

/// `script` fails with a hint that names `option` first.
#[track_caller]
pub fn is_refused_without(option: &str, desk: &Desk, script: &str) {
    let refused = desk.sh(script);
    let hint = refused.stderr.lines().find(|line| line.starts_with("hint: the sandbox denied"));
    let first_cause = hint.and_then(|hint| hint.split(';').next());
    assert!(
        refused.code != 0 && first_cause.is_some_and(|cause| cause.contains(option)),
        "{refused:#?}"
    );
}

/// `script` is refused, and works when `$OPTIONS` is `option`.
#[track_caller]
fn needs(option: &str, script: &str) -> String {
    let desk = Desk::sandboxed(script);
    is_refused_without(option, &desk, script);
    desk.sh(&format!("OPTIONS={option}\n{script}")).ok()
}

#[test]
#[ignore = "needs default-jdk-headless"]
fn java_fits_its_heap_to_the_budget() {
    let desk = Desk::sandboxed("");
    assert_eq!(desk.sh(&java("heap 400 4000")).ok(), "400\n");
    assert_eq!(desk.sh(&java("heap 1024 100")).ok(), "1024\n");
    // The control: a heap that is sized for a large host does not fit.
    let small = format!("OPTIONS=--memory=512M\n{}", java("heap 200 2000"));
    assert_eq!(desk.sh(&small).ok(), "200\n");
    desk.sh(&small.replace("-- java", "-- java -XX:MaxRAM=64g")).fails(124, "memory limit");
}

#[test]
#[ignore = "needs default-jdk-headless"]
fn java_watches_a_folder_and_finds_its_own_address() {
    let script = format!("{}\n{}", java("watch"), java("host"));
    assert_eq!(Desk::sandboxed("").sh(&script).ok(), "new\ntrue\n");
}

#[test]
#[ignore = "needs default-jdk-headless"]
fn java_loads_a_library_that_it_unpacked_with_allow_exec() {
    assert_eq!(needs("--allow-exec", &java("unpack")), "loaded\n");
}

#[test]
#[ignore = "needs nodejs"]
fn node_lists_interfaces_with_loopback() {
    let script = "pdfx-exec run $OPTIONS -- node -p 'Object.keys(os.networkInterfaces()).join()'";
    assert_eq!(needs("--loopback", script), "lo\n");
}

#[test]
#[ignore = "needs unoconv and libreoffice-writer"]
fn unoconv_reaches_its_office_with_loopback() {
    let script =
        "pdfx-exec run --loopback -i upload.docx -o upload.pdf -- unoconv -T 60 -f pdf upload.docx";
    let desk = Desk::sandboxed(script);
    desk.sh(script).ok();
    assert!(desk.text("upload.pdf").contains("請求書"));
}

#[test]
#[ignore = "needs poppler-utils"]
fn pdfunite_has_the_callers_descriptors() {
    let script = format!(
        "ulimit -Sn 2048; mkdir -p in; cp {:?} in/0.pdf; for n in $(seq 1099); do ln -f in/0.pdf in/$n.pdf; done
        pdfx-exec run $OPTIONS -i in -o all.pdf -- pdfunite in/*.pdf all.pdf
        pdfinfo all.pdf | grep Pages:",
        fixture("invoice.pdf")
    );
    let desk = Desk::sandboxed("");
    assert!(desk.sh(&script).ok().ends_with(" 1100\n"));
    desk.sh(&format!("OPTIONS=--open-files=1024\n{script}")).fails(255, "Too many open files");
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_seeks_in_a_file_on_stdin() {
    // Its index is at its end, further off than ffmpeg buffers.
    let make =
        "mkdir in; ffmpeg -v error -f lavfi -i testsrc=d=1:s=640x480 -c:v mjpeg -q 2 in/a.mp4";
    let read = "ffmpeg -v error -i /dev/stdin -f md5 -";
    let desk = same_both_ways(&format!(
        "{make}; pdfx-exec run -- {read} < in/a.mp4 > out
        pdfx-exec run --proc off --in-memory -- {read} < in/a.mp4 > out-without-proc"
    ));
    assert_ne!(desk.sh(&format!("cat in/a.mp4 | {read}")).stdout, desk.text("out"));
}

#[test]
#[ignore = "needs poppler-utils"]
fn pdftotext_uses_its_streams_by_name_without_proc() {
    let script = "pdfx-exec run --proc off -i upload.pdf -- pdftotext /dev/stdin /dev/stdout < upload.pdf | cat > out";
    assert!(same_both_ways(script).text("out").contains("請求書"));
}

#[test]
#[ignore = "needs musl-tools"]
fn musl_reserves_room_for_a_file() {
    let source = "#include <fcntl.h>
        int main(int count, char **words) { return posix_fallocate(creat(words[1], 0600), 0, 1 << 20); }";
    let desk = same_both_ways(&format!(
        "mkdir bin; echo '{source}' | musl-gcc -static -xc - -o bin/reserve
        pdfx-exec run -o out -- bin/reserve out"
    ));
    assert_eq!(desk.contents("out").len(), 1 << 20);
    desk.sh("pdfx-exec run -- bin/reserve /dev/shm/out").ok();
}
