//! What tools expect of any Linux system.

use std::path::Path;

use crate::build::{Build, VIEWS};
use crate::support::{RunToEnd, Scratch, chmod};

/// Where links may lead that the view leaves out on purpose.
#[rustfmt::skip]
const WITHHELD: &[&str] = &[
    // Secrets, and the certificates that come with the network.
    "/etc/ssl", "/etc/environment", "/etc/maven", "/etc/default", "/etc/systemd", "/usr/lib/systemd",
    // What only compilers read.
    "/usr/include", "/usr/src",
];

#[test]
fn view_has_no_dangling_link_that_resolves_on_the_host() {
    let scratch = Scratch::new();
    let find = "find / ( -path /proc -o -path /sys -o -path /dev ) -prune -o -xtype l -print";
    let ran = scratch.as_caller("run", "", &[]).args(find.split(' ')).ran();
    assert!(ran.code < 2, "{ran:#?}");
    let is_withheld = |real: &Path| {
        WITHHELD.iter().any(|top| real.starts_with(top)) || real.iter().any(|it| it == "management")
    };
    let resolves = |link: &&str| Path::new(link).canonicalize().is_ok_and(|it| !is_withheld(&it));
    assert_eq!(Vec::from_iter(ran.stdout.lines().filter(resolves)), [""; 0]);
    // The search does find such a link.
    let link = scratch.link("shown/link", scratch.write("outside", "").to_str().unwrap());
    let mut control = scratch.as_caller("run", "--ro shown", &[]);
    let found = control.args(["find", &scratch.at("shown"), "-xtype", "l"]).ran().ok();
    assert_eq!(Vec::from_iter(found.lines().filter(resolves)), [link]);
}

#[test]
fn administrators_programs_and_the_processors_are_there() {
    let scratch = Scratch::new();
    let script =
        "/sbin/ldconfig -p | head -3; cd /sys/devices/system; cat cpu/online; echo node/node*";
    assert_eq!(scratch.sh("", script).ok(), scratch.host_sh(script).ok());
}

#[test]
fn localhost_and_the_jobs_own_name_resolve() {
    let scratch = Scratch::new();
    let source = r#"#include <netdb.h>
    #include <unistd.h>
    int main(void) {
        char name[65];
        struct addrinfo *found;
        gethostname(name, sizeof name);
        return getaddrinfo(name, 0, 0, &found) || getaddrinfo("localhost", 0, 0, &found);
    }"#;
    let tool = scratch.cc("tool", source, "");
    for view in VIEWS {
        for network in ["off", "on"] {
            scratch.run(&format!("{view} --network={network}"), &[&tool]).ok();
        }
    }
}

#[test]
#[ignore = "needs util-linux and mount"]
fn imagemagick_policy_that_only_the_caller_can_read_is_not_lost() {
    let scratch = Scratch::new();
    chmod(scratch.write("local/etc/ImageMagick-7/policy.xml", "policy\n"), 0o600);
    let ran = scratch.on_own_host(
        r#"cp "$PDFX" pdfx; mount --bind local /usr/local
        ./pdfx run cat /usr/local/etc/ImageMagick-7/policy.xml"#,
    );
    assert_eq!(ran.ok(), "policy\n");
}

#[test]
#[ignore = "needs util-linux and mount"]
fn known_settings_in_usr_local_etc_come_with_what_they_lead_to() {
    let scratch = Scratch::new();
    scratch.link("local/etc/ImageMagick-7/policy.xml", &scratch.at("app/policy.xml"));
    let settings = format!("<fontconfig><dir>{}</dir></fontconfig>", scratch.at("app"));
    scratch.write("local/etc/fonts/local.conf", settings);
    for name in ["app/policy.xml", "app/a.ttf", "app/secret", "local/etc/password"] {
        scratch.write(name, format!("{name}\n"));
    }
    let ran = scratch.on_own_host(
        r#"cp "$PDFX" pdfx; mount --bind local /usr/local; etc=/usr/local/etc
        ./pdfx run cat $etc/ImageMagick-7/policy.xml $etc/password $PWD/app/a.ttf $PWD/app/secret || true"#,
    );
    assert_eq!(ran.ok(), "app/policy.xml\napp/a.ttf\n");
}
