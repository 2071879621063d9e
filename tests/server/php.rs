//! A real PHP-FPM pool, which may make no namespaces.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use syscalls::Sysno;

use crate::filter::{Call, compile, refusing};
use crate::harness::*;
use crate::support::*;

/// Posts `pdf` as a form's upload over FastCGI, and returns the records of the answer.
fn upload(scratch: &Scratch, query: &str, pdf: &[u8]) -> String {
    const BEGIN: u8 = 1;
    const PARAMETERS: u8 = 4;
    const STDIN: u8 = 5;
    let head =
        b"--edge\r\nContent-Disposition: form-data; name=\"pdf\"; filename=\"a.pdf\"\r\n\r\n";
    let body = [&head[..], pdf, b"\r\n--edge--\r\n"].concat();
    let (script, length) = (scratch.join("convert.php"), body.len().to_string());
    let parameters = [
        ("SCRIPT_FILENAME", script.to_str().unwrap()),
        ("REQUEST_METHOD", "POST"),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", "multipart/form-data; boundary=edge"),
        ("CONTENT_LENGTH", &length),
    ]
    .map(|(name, value)| {
        [&[name.len() as u8, value.len() as u8], name.as_bytes(), value.as_bytes()].concat()
    })
    .concat();
    let responder = [0, 1, 0, 0, 0, 0, 0, 0];
    let mut pool = UnixStream::connect(scratch.join("tmp/fpm")).unwrap();
    for (kind, data) in [
        (BEGIN, &responder[..]),
        (PARAMETERS, &parameters),
        (PARAMETERS, &[]),
        (STDIN, &body),
        (STDIN, &[]),
    ] {
        let [high, low] = u16::try_from(data.len()).unwrap().to_be_bytes();
        pool.write_all(&[&[1, kind, 0, 1, high, low, 0, 0], data].concat()).unwrap();
    }
    let mut answer = Vec::new();
    // It may close with our last, empty record unread.
    let _ = pool.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into()
}

/// Its workers end only if it is asked to stop.
struct Pool(Owned);

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.signal(rustix::process::Signal::TERM);
        self.0.code();
    }
}

#[test]
#[ignore = "needs php-fpm and poppler-utils"]
fn php_fpm_pool_that_may_make_no_namespaces_converts_uploads() {
    let served = Served::new("--allow-program pdftotext");
    let user = if is_root() { 33 } else { rustix::process::geteuid().as_raw() };
    std::os::unix::fs::chown(served.join("socket"), None, is_root().then_some(user)).unwrap();
    served.write("convert.php", include_str!("convert.php"));
    let tmp = served.join("tmp").display().to_string();
    served.write(
        "fpm.conf",
        format!("error_log = {tmp}/fpm.log\n[www]\nlisten = {tmp}/fpm\npm = static\npm.max_children = 2\n"),
    );
    let namespaces = [
        Call::any(Sysno::unshare),
        Call::any(Sysno::clone3),
        Call::with_flag(Sysno::clone, 0, libc::CLONE_NEWUSER),
    ];
    served.write("filter", refusing(&namespaces, libc::ENOSYS));
    compile(&served, "with_filter");
    served.host_sh("cp $PDFX client").ok();
    let start = format!(
        "set -- /usr/sbin/php-fpm*; exec {} ./with_filter filter $1 -n -F -y fpm.conf",
        as_other_user()
    );
    let _pool = Pool(Owned::start(served.command("sh").args(["-c", &start])));
    eventually("the pool listens", || UnixStream::connect(served.join("tmp/fpm")).is_ok());

    let pdf = std::fs::read(fixture("invoice.pdf")).unwrap();
    for _ in 0..4 {
        let answer = upload(&served, "", &pdf);
        assert!(answer.contains(&format!("uid {user} status 0 Invoice 4711")), "{answer}");
    }
    assert!(upload(&served, "", b"no PDF").contains("status 1 "));
    let alone = upload(&served, "alone", &pdf);
    assert!(alone.contains("status 125 ") && alone.contains("namespace"), "{alone}");
}
