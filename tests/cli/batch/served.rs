//! Through a server.

use std::io::Write;
use std::process::{Child, Stdio};

use super::*;

struct Server(Child);

impl Server {
    fn start(scratch: &Scratch) -> Self {
        let mut serve = scratch.pdfx("serve", "--socket socket");
        let server = Self(serve.stderr(Stdio::null()).spawn().unwrap());
        eventually("the server", || scratch.pdfx("status", "--connect socket").ran().code == 0);
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn tree_is_converted_and_resumed_as_it_is_alone() {
    let scratch = Scratch::new();
    files(&scratch, "in/a/r.pdf in/b/r.pdf in/bad.pdf");
    let options = "-r -o {stem}.txt --output-dir out --report lines --resume --each in";
    let script = format!("{COPY}; test $1 = r");
    let run = || batch(&scratch, options, &script).env("PDFX_SOCKET", "socket").ran();
    assert_eq!(run().fails(125, "socket").stdout, "");
    let _server = Server::start(&scratch);
    run().fails(1, "2 succeeded, 1 failed");
    assert_eq!(tree(&scratch, "out"), "a/r.txt b/r.txt bad.txt.partial");
    run().fails(1, "2 done before, 1 failed before");
}

#[test]
fn batch_gives_up_on_a_server_that_stays_away_and_resumes_later() {
    let scratch = Scratch::new();
    files(&scratch, "a b c d");
    let server = Server::start(&scratch);
    let options = "-j 3 --connect socket --report lines --resume";
    let mut command = batch(&scratch, &format!("{options} --from -"), "true");
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut list = child.stdin.take().unwrap();
    list.write_all(b"a\n").unwrap();
    eventually("a line", || scratch.join("lines").metadata().is_ok_and(|file| file.len() > 0));
    drop(server);
    list.write_all(b"b\nc\nd\n").unwrap();
    Ran::from(child.wait_with_output().unwrap()).fails(125, "3 inputs in a row failed");

    let _server = Server::start(&scratch);
    let resumed = batch(&scratch, &format!("{options} --each a b c d"), "true").ran();
    resumed.fails(0, "3 succeeded, 0 failed, 1 done before");
}
