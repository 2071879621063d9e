//! How to get a program past Ubuntu's restriction on user namespaces.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SHIPPED: &str = "install pdfx-exec in /usr/local/bin and load deploy/apparmor/pdfx-exec; \
    a Rust service then names it with SandboxBuilder::helper";

/// A grant goes with a path, so it would pass to whoever can replace the file.
fn only_root_can_replace(program: &Path) -> bool {
    let is_roots = |part: &Path| {
        part.symlink_metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0)
    };
    program.is_absolute() && program.ancestors().all(is_roots)
}

pub fn hint(program: &Path) -> String {
    // Anything else would need quoting, for the shell and for AppArmor.
    let is_plain = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let is_shipped =
        ["/usr/bin/pdfx-exec", "/usr/local/bin/pdfx-exec"].map(Path::new).contains(&program);
    match program.to_str().filter(is_plain) {
        _ if !only_root_can_replace(program) => {
            format!("a program that users other than root can replace must not get a profile: {SHIPPED}")
        }
        _ if is_shipped => {
            "as root, copy deploy/apparmor/pdfx-exec to /etc/apparmor.d, and run `apparmor_parser -r /etc/apparmor.d/pdfx-exec`".into()
        }
        Some(path) => {
            let name = format!("pdfx{}", path.replace('/', "."));
            format!(
                "as root, run `echo 'abi <abi/4.0>, profile {name} {path} flags=(unconfined) {{ userns, }}' \
                 >/etc/apparmor.d/{name} && apparmor_parser -r /etc/apparmor.d/{name}`; or {SHIPPED}"
            )
        }
        None => SHIPPED.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_of_roots_gets_a_profile_in_a_file_of_its_own() {
        let hint = hint(Path::new("/usr/bin/env"));
        assert!(hint.contains("profile pdfx.usr.bin.env /usr/bin/env flags"), "{hint}");
        assert!(hint.contains(">/etc/apparmor.d/pdfx.usr.bin.env "), "{hint}");
    }

    #[test]
    fn a_program_that_others_can_replace_gets_no_profile() {
        let program = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let hint = hint(program.path());
        assert!(hint.contains("must not get a profile") && !hint.contains("userns"), "{hint}");
    }
}
