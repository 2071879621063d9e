mod inputs;
mod outputs;
mod resume;
mod scale;
mod served;

use serde_json::Value;

use crate::support::*;

/// `pdfx-exec batch OPTIONS -- sh -c SCRIPT {} {stem}`
fn batch(scratch: &Scratch, options: &str, script: &str) -> std::process::Command {
    let mut command = scratch.pdfx("batch", options);
    command.args(["--", "sh", "-c", script, "{}", "{stem}"]);
    command
}

/// Copies the input to its stem with `.txt`, and prints the stem.
const COPY: &str = r#"cp "$0" "$1.txt"; echo "$1""#;

/// Files that hold their own paths.
fn files(scratch: &Scratch, names: &str) {
    names.split(' ').for_each(|name| drop(scratch.write(name, name)));
}

/// All files below a folder, hidden folders too, sorted and joined by spaces.
fn tree(scratch: &Scratch, folder: &str) -> String {
    let find = format!("cd {folder}; find * .[!.]* -type f -o -name '.*' | LC_ALL=C sort | xargs");
    scratch.host_sh(&find).ok().trim().into()
}

fn lines(scratch: &Scratch, report: &str) -> Vec<Value> {
    scratch.read(report).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_file_gets_its_own_sandbox_and_a_bad_one_stops_no_other() {
    let scratch = Scratch::new();
    for name in ["a", "bad", "-v", "x y[1]", "{}"] {
        scratch.write(format!("in/{name}.doc"), name);
    }
    let script = r#"test "$(ls | wc -l)" = 1 && ! grep -q bad "$0" && cp "$0" "$1""#;
    let mut batch = scratch
        .pdfx("batch", "-j 3 -o {stem}.txt --output-dir out --report lines --each in -- sh -c");
    batch
        .args([script, "{}", "{stem}.txt"])
        .ran()
        .fails(1, "\"in/bad.doc\": the tool exited with status 1")
        .fails(1, "4 succeeded, 1 failed");
    for name in ["a", "-v", "x y[1]", "{}"] {
        assert_eq!(scratch.read(format!("out/{name}.txt")), name);
    }
    let lines = lines(&scratch, "lines");
    assert_eq!(lines.len(), 5);
    assert!(lines.iter().all(|line| (line["input"] == "in/bad.doc") == (line["exit_code"] == 1)));
    assert_eq!(scratch.leftovers().len(), 0);
}

#[test]
fn pattern_takes_the_files_name_literally() {
    let scratch = Scratch::new();
    scratch.write("in/a[1].pdf", "");
    scratch
        .pdfx("batch", "-o {stem}-*.png --each in -- touch {stem}-1.png a1-1.png")
        .ran()
        .fails(0, "1 succeeded");
    assert!(scratch.join("a[1]-1.png").exists() && !scratch.join("a1-1.png").exists());
}

#[test]
fn outputs_that_would_collide_are_refused_before_anything_runs() {
    let scratch = Scratch::new();
    for name in ["one/a.pdf", "two/a.pdf", "a.pdf", "a.doc", "a1.pdf"] {
        scratch.write(name, "");
    }
    for options in [
        "-o {stem}.txt --each one/a.pdf two/a.pdf",
        "-o out.txt --each a.pdf a1.pdf",
        "-o *.png --each a.pdf a1.pdf",
        "-o {stem}1.pdf --each a.pdf a1.pdf",
        "-o {stem}*.png --overwrite --each a.pdf a1.pdf",
    ] {
        assert_eq!(
            scratch
                .pdfx("batch", options)
                .args(["--", "echo", "ran"])
                .ran()
                .fails(125, "would both use")
                .stdout,
            "",
            "{options}"
        );
    }
    assert_eq!(
        scratch.pdfx("batch", "-j 1 -o {}.txt --each a.pdf a.doc -- touch {}.txt").ran().ok(),
        ""
    );
}

#[test]
fn each_jobs_output_stays_in_one_piece() {
    let scratch = Scratch::new();
    (0..8).for_each(|number| drop(scratch.write(format!("in/{number}"), "")));
    let printed = scratch
        .pdfx("batch", "-j 8 --each in -- sh -c")
        .args(["echo $0; sleep 0.05; echo $0", "{}"])
        .ran()
        .ok();
    let lines: Vec<_> = printed.lines().collect();
    assert!(
        lines.len() == 16
            && lines.chunks(2).all(|pair| pair[0] == pair[1] && pair[0].starts_with("/work/"))
    );
}

#[test]
fn progress_is_drawn_only_on_a_terminal() {
    let scratch = Scratch::new();
    (0..3).for_each(|number| drop(scratch.write(format!("in/{number}"), "")));
    let batch = "$PDFX batch -j 1 --each in -- sleep 0.1";
    assert!(!scratch.host_sh(batch).stderr.contains("/3"));
    assert!(
        scratch.host_sh(&format!("TERM=xterm script -qec '{batch}' /dev/null")).ok().contains("/3")
    );
}

#[test]
fn default_parallelism_fits_the_containers_memory() {
    let scratch = Scratch::new();
    files(&scratch, "in/a in/b");
    let cores = std::thread::available_parallelism().unwrap().get();
    let within = |limit: &str, options: &str| {
        let script = format!(
            "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory
             echo {limit} | tee memory.max > memory/memory.limit_in_bytes; cd - > /dev/null
             {} $PDFX batch {options} --each in -- true",
            if is_root() { "" } else { "unshare -U --map-user=1 --map-group=1" },
        );
        scratch.host_sh_with_mounts(&script).fails(0, "2 succeeded").stderr
    };
    let lowered = "running 1 at a time: memory is limited to 3G, and each job may use 2G";
    assert_eq!(within("3221225472", "").contains(lowered), cores > 1);
    for (limit, options) in [("3221225472", "-j 2"), ("1099511627776", "--memory 64M"), ("max", "")]
    {
        assert!(!within(limit, options).contains("at a time"), "{limit} {options}");
    }
}
