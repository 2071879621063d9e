//! Many clients, and bad ones.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::support::*;

#[test]
fn full_queue_answers_busy_and_time_in_it_is_reported() {
    let served = Served::new("-j 1 --queue 1");
    let mut running = served.running("running", "", "echo ready; cat");
    let mut cancelled = served.client("cancelled", "", "true");
    eventually("one waits", || served.status()["queued"] == 1);
    assert_eq!(error_of(&served.job("", "true").fails(125, "full").report), json!(["busy", true]));
    cancelled.signal(Signal::INT);
    assert_eq!(cancelled.code(), Some(130));

    let mut queued = served.client("queued", "", "true");
    eventually("another waits", || served.status()["queued"] == 1);
    std::thread::sleep(Duration::from_millis(60));
    running.0.stdin = None;
    assert_eq!((running.code(), queued.code()), (Some(0), Some(0)));
    assert!(served.report("queued")["queued_ms"].as_f64().unwrap() >= 50.0);
}

#[test]
fn silent_slow_and_garbage_sending_clients_cost_the_others_nothing() {
    let mut served = Served::new("-j 1 --warm 0");
    let garbage: [&[u8]; 5] = [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"PDFX\x01\0\0\0\xff\xff\xff\xff",
        b"PDFX\x01\0\0\0\x09\0\0\0{",
        b"PDFX\x01\0\0\0\x01\0\0\0\xff",
    ];
    let mut held = Vec::new();
    for bytes in garbage.into_iter().chain([&b""[..]; 300]) {
        held.push(served.socket());
        let _ = held.last().unwrap().write_all(bytes);
    }
    let mut stalled = served.client("stalled", "--input-as /dev/stdin in", "cat in");
    eventually("its input is awaited", || !served.workspaces().is_empty());
    let unread = served.connection();
    let outputs = json!([{"name": "*", "pattern": true, "optional": false}]);
    unread
        .send(
            &json!({"job": {"command": ["sh", "-c", "seq 40 | xargs touch"], "outputs": outputs}}),
            &[],
        )
        .unwrap();
    eventually("its outputs wait", || served.status()["outcomes"]["exited"] == 1);

    assert_eq!(served.job("", "echo ran").ok(), "ran\n");
    stalled.0.stdin = None;
    assert_eq!(stalled.code(), Some(0));
    drop(unread);
    served.stop();
}

/// Each tenth client is killed at a random moment. Every other job must deliver its own input.
fn churn(jobs: usize, clients: usize) {
    let mut served = Served::new("-j 4 --warm 2");
    let held = |served: &Served| {
        let launchers = children_of(served.process.0.id());
        let processes = launchers.iter().flat_map(|launcher| children_of(*launcher)).count();
        [served.count("fd"), served.count("task"), processes, served.workspaces().lines().count()]
    };
    let mut at_rest = [0; 4];
    eventually("the pool is full", || {
        served.status()["warm"] == 2 && std::mem::replace(&mut at_rest, held(&served)) == at_rest
    });
    let client = |client: usize| {
        for job in (client..jobs).step_by(clients) {
            let (input, text) = (format!("in-{client}"), format!("{job}\n").repeat(job % 3000));
            served.write(&input, &text);
            let options = format!(
                "{CONNECT} --input-as {input} in -o out --output-dir {client} -- cp in out"
            );
            let mut process = Owned::start(served.pdfx("run", &options).stderr(Stdio::inherit()));
            if job % 10 == 0 {
                std::thread::sleep(Duration::from_micros(fastrand::u64(..5000 * clients as u64)));
            } else {
                assert!(process.0.wait().unwrap().success());
                assert!(served.join(format!("{client}/out")).exists());
            }
            drop(process);
            let output = served.join(format!("{client}/out"));
            assert!(std::fs::read_to_string(&output).ok().is_none_or(|copy| copy == text));
            let _ = std::fs::remove_file(output);
        }
    };
    std::thread::scope(|scope| {
        (0..clients).for_each(|number| _ = scope.spawn(move || client(number)))
    });
    let is_at_rest = |now: [usize; 4]| now.iter().zip(at_rest).all(|(now, before)| *now <= before);
    eventually("the server holds no more than before", || is_at_rest(held(&served)));
    assert_eq!(served.host_sh("find [0-9]* -type f").ok(), "");
    served.stop();
}

#[test]
fn killed_clients_leave_no_process_descriptor_or_file() {
    churn(80, 8);
}

#[test]
#[ignore = "takes minutes"]
fn soak_ten_thousand_jobs_from_sixty_four_clients() {
    churn(10_000, 64);
}

#[test]
fn large_inputs_outputs_and_streams_take_none_of_the_servers_memory() {
    let served = Served::new("");
    let script = "head -c 80M /dev/zero > in; $PDFX run --connect socket -i in -o out -- sh -c 'cat in; mv in out' | cmp - in && cmp in out";
    served.host_sh(script).ok();
    assert!(served.peak_kib() < 64 << 10);
}

#[test]
fn request_that_is_large_once_parsed_takes_little_of_the_servers_memory() {
    let served = Served::new("");
    for (job, answer) in [
        (json!({"command": vec!["true"; 50_000]}), r#"{"exited":0}"#),
        (
            json!({"command": ["true", "[{\"\\".repeat(30_000), "{".repeat(120_000)]}),
            r#"{"exited":0}"#,
        ),
        (json!({"command": vec![""; 1_300_000]}), "too long"),
        (json!({"policy": {"hide": vec![json!({"": 0}); 45_000]}}), "longer than 32 KiB"),
    ] {
        let request = serde_json::value::to_raw_value(&json!({"job": job})).unwrap();
        let connection = served.connection();
        connection.send(&request, &[]).unwrap();
        let reply = connection.receive::<serde_json::Value>(|_, _| Ok(())).unwrap().0;
        assert!(reply.to_string().contains(answer), "{reply}");
    }
    let ran = served.job(&"--hide /usr/share/doc/some-package ".repeat(1200), "true");
    assert_eq!(error_of(&ran.fails(125, "32 KiB").report), json!(["usage", false]));
    assert!(served.peak_kib() < 64 << 10);
}
