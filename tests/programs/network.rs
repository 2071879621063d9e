//! `--network`, against servers that the test starts on loopback.

use std::io::Write;
use std::net::TcpListener;

use crate::build::{Build, VIEWS};
use crate::support::{Scratch, fixture};

const CLIENT: &str = r#"#include <netdb.h>
#include <unistd.h>
int main(int count, char **words) {
    struct addrinfo *found, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    char text[16];
    if (getaddrinfo(words[1], words[2], &wanted, &found)) return 2;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen)) return 3;
    return write(1, text, read(server, text, sizeof text)) < 0;
}"#;

/// An `/etc` whose resolver file and CA bundle are chains of links that end beside secrets.
const LINKED_ETC: &str = r#"
    mkdir -p etc/ssl/certs etc/ssl/private etc/static state/resolve state/trust
    cp -RP /etc/ld.so.cache /etc/alternatives etc
    echo 'hosts: files dns' > etc/nsswitch.conf
    echo 'nameserver 127.0.0.1' > state/resolve/stub.conf
    ln -s "$PWD/state/resolve/stub.conf" etc/static/resolv.conf
    ln -s static/resolv.conf etc/resolv.conf
    cp ca.pem state/trust/bundle.pem
    ln -s "$PWD/state/trust/bundle.pem" etc/static/bundle.pem
    ln -s ../../static/bundle.pem etc/ssl/certs/ca-certificates.crt
    for folder in etc/ssl/private etc/static state/resolve state/trust; do echo secret > $folder/key; done
    mount --bind etc /etc
"#;

#[test]
fn loopback_server_is_reached_only_with_the_network_on() {
    let scratch = Scratch::new();
    let client = scratch.cc("client", CLIENT, "");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        server.incoming().take(4).for_each(|client| client.unwrap().write_all(b"hello").unwrap());
    });
    scratch.run("", &[&client, "127.0.0.1", &port]).fails(3, "");
    for view in VIEWS {
        for landlock in ["auto", "off"] {
            let options = format!("--network {view} --landlock {landlock}");
            assert_eq!(scratch.run(&options, &[&client, "127.0.0.1", &port]).ok(), "hello");
        }
    }
}

#[test]
fn network_is_refused_with_no_guard_for_abstract_sockets() {
    for options in ["--seccomp off", "--allow-syscall socket"] {
        let options = format!("--network --landlock off {options}");
        Scratch::new().sh(&options, "true").fails(125, "abstract Unix sockets");
    }
}

#[test]
#[ignore = "needs util-linux and mount"]
fn linked_resolver_and_ca_files_come_without_their_neighbours() {
    let scratch = Scratch::new();
    scratch.write("ca.pem", "certificate\n");
    let read = r#"cat /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt \
        /etc/ssl/private/key /etc/static/key "$PWD"/state/*/key || true"#;
    let script = format!(
        r#"{LINKED_ETC} for option in --network=off --network; do "$PDFX" run $option {read}; done"#
    );
    assert_eq!(scratch.on_own_host(&script).ok(), "nameserver 127.0.0.1\ncertificate\n");
}

#[test]
#[ignore = "needs util-linux, mount, python3, openssl and curl"]
fn https_by_name_works_in_each_view() {
    let scratch = Scratch::new();
    let script = format!(
        r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=docs.test -addext subjectAltName=DNS:docs.test -keyout ca.key -out ca.pem
        {LINKED_ETC}
        python3 {:?} sh -ec 'for options in --view=system --view=minimal --landlock=off; do
            "$PDFX" run --network $options curl -sS https://docs.test/
        done'"#,
        fixture("servers.py")
    );
    assert_eq!(scratch.on_own_host(&script).ok(), "hello\n".repeat(3));
}
