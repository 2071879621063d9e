//! Paths as tools spell them, in the folders where applications keep them.

use crate::site::*;
use crate::support::*;

const BASICS: &str = r#"
    mkdir -p a/b out; echo one > a/in.txt; echo two > a/b/two.txt
    wrap -- cp a/in.txt copy.txt
    wrap -- cp "$D/a/in.txt" "$D/out/absolute.bin"
    wrap -- cp a/b/../in.txt a/b/two.txt out
    wrap -- sort -oout/attached.txt a/in.txt
    wrap -- sort --output="$D/out/equals.txt" a/in.txt
    wrap -- dd status=none if=a/in.txt of=out/dd.txt
    wrap -- sed -i.bak s/two/2/ a/b/two.txt
    (cd a/b; wrap -- cp ../in.txt ../../up.txt; wrap -- pwd)"#;

#[test]
fn files_are_at_their_own_paths() {
    for folder in ["/var/tmp", "/tmp", "/dev/shm"] {
        same_all_ways_under(folder, BASICS);
    }
}

#[test]
fn links_lead_where_they_do_on_the_host() {
    same_all_ways(
        r#"mkdir -p real/deep; echo one > real/in.txt; echo old > real/old.txt
        ln -s real folder; ln -s "$D/real/in.txt" absolute; ln -s folder/old.txt second
        ln -s real/deep deep; ln -s real/new.txt dangling
        wrap -- cat absolute folder/in.txt deep/../in.txt
        wrap -- cp absolute folder/out.txt
        wrap -- cp absolute second
        wrap -- sh -c 'echo new > "$1"' sh dangling"#,
    );
}

#[test]
fn odd_names_are_names() {
    same_all_ways(
        r#"for name in 'a b' 'a,b:c=d' 'x[0]' '100%d' '@list' '-v' '*' "it's" "$(printf 'caf\351\nx')" .hidden; do
            echo "$name" > "./$name.txt"
            wrap -- cp -- "$name.txt" "$name.copy"
            wrap -- cp "$D/$name.txt" "$D/$name-2.txt"
        done"#,
    );
}

#[test]
fn names_that_follow_from_the_line_arrive_and_arrive_again() {
    same_all_ways(
        r#"echo in > in.doc; mkdir out
        for round in 1 2; do
            wrap -- sh -c 'echo $0 | tee "$1-01.png" "$1.txt"' $round page
            wrap -- sh -c 'echo $0 > "$(printf "$1" 7)"' $round "$D/out/p%03d.raw"
            wrap -- sh -c 'echo $0 > out/in.pdf' $round --convert-to pdf --outdir out in.doc
        done
        wrap -- sh -c 'mkdir -p "$1/media"; echo x > "$1/media/any.png"; echo y > in.txt' in.doc new/folder
        wrap -- mkdir empty; ls -d empty"#,
    );
}

#[test]
fn temporary_file_that_the_caller_holds_open_is_filled() {
    same_all_ways(
        r#"in=$(mktemp -p /tmp) out=$(mktemp -p /tmp); trap 'rm -f "$in" "$out" "$out.txt"' EXIT
        echo text > "$in"; exec 3< "$out"
        wrap -- sh -c 'cp "$1" "$2"; cp "$1" "$2.txt"; rm "$(mktemp)"; test -w "$HOME"; exit 3' sh "$in" "$out" || echo $?
        cat - "$out.txt" <&3
        cd /tmp; wrap -- cat "${in##*/}""#,
    );
}

#[test]
fn scratch_in_tmp_is_dropped_and_the_home_works() {
    for way in SANDBOXED {
        let printed = Site::new(way).sh(r#"out=$(mktemp -p /tmp); trap 'rm -f "$out"' EXIT
            made=$(wrap -- sh -ec 'echo ok > "$1"; touch ~/.rc "$(mktemp -d)/a"; mktemp' sh "$out")
            test ! -e "$made"; cat "$out""#);
        assert_eq!(printed.ok(), "ok\n");
    }
}

#[test]
fn any_current_folder_keeps_the_software() {
    same_all_ways(
        r#"echo one > in.txt
        for folder in / /usr /usr/bin /usr/share /etc /var /tmp; do
            (cd $folder; wrap -- cp "$D/in.txt" "$D/out.txt"; wrap -- cat "../../${D#/}/out.txt")
        done"#,
    );
}

/// In a root of the test's own, so that nothing is written to the machine's.
#[test]
fn application_can_live_in_work_usr_or_the_root() {
    let script = r#"
        mkdir root; mount -t tmpfs none root; cp "$PDFX" root/pdfx-exec; cd root
        mkdir -p work/app usr/src/app old; mkdir -m 1777 tmp
        for name in bin sbin lib lib64 etc dev proc usr/bin usr/sbin usr/lib usr/lib64; do
            if [ -L /$name ]; then cp -P /$name $name
            elif [ -d /$name ]; then mkdir $name; mount --rbind /$name $name; fi
        done
        mkdir -p usr/share/app; ln -s work/app data
        PATH=$PATH:/usr/sbin:/sbin pivot_root . old; export TMPDIR=/tmp
        for folder in /work /work/app /usr/src/app /usr/share/app /usr /data /; do
            cd $folder; echo $folder > in.txt; head -c 2M /dev/zero > large
            /pdfx-exec wrap -- cp in.txt out.txt; cat out.txt
            /pdfx-exec wrap -- cat large | cmp - large
            /pdfx-exec wrap -- cat "$PWD/large" | cmp - large
            /pdfx-exec wrap -- cp "$PWD/in.txt" "$PWD/absolute.txt"
            cmp in.txt absolute.txt
        done"#;
    let printed = Scratch::new().host_sh_with_mounts(script).ok();
    assert_eq!(printed, "/work\n/work/app\n/usr/src/app\n/usr/share/app\n/usr\n/data\n/\n");
}

#[test]
fn large_input_is_not_copied_unless_the_tool_may_change_it() {
    let site = Site::new(Way::Alone);
    site.sh("head -c 2M /dev/zero > large; cp large second").ok();
    let identity = "stat -c %d:%i large";
    assert_eq!(site.sh(&format!("wrap -- {identity}")).ok(), site.sh(identity).ok());
    site.sh("wrap -- cp large second; wrap -- truncate -s 1 large; test $(stat -c %s large) = 1")
        .ok();
    site.sh("wrap --max-input 1M -- sh -c 'wc -c < $0; echo > $0' second").fails(2, "Read-only");
}

#[test]
fn read_only_folder_stays_readable_outside_files_under() {
    let script = r#"mkdir fonts in; echo font > fonts/a.ttf
        wrap --ro fonts --files-under in -- cat "$D/fonts/a.ttf""#;
    assert_eq!(Site::new(Way::Alone).sh(script).ok(), "font\n");
}

#[test]
fn input_and_deliver_add_what_the_line_does_not_name() {
    same_all_ways(
        r#"mkdir -p assets/deep out; echo one > assets/deep/a; echo two > b
        wrap -i assets -i b -- sh -c 'cat assets/deep/a b "$0"' assets/deep/a
        wrap --deliver '*.bin' --deliver .rc --deliver out/ -- sh -c 'echo x | tee a.bin .rc out/any'"#,
    );
}
