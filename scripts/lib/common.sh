# shellcheck shell=bash
# What the scripts share. They run from the checkout's root, and keep downloads in $tools.

tools=${PDFX_TOOLS:-$PWD/target/tools}

readonly AS_USER=(setpriv --reuid 1000 --regid 1000 --clear-groups)

# as_test_user CARGO-COMMAND...
# Builds as this user, who must be root, and runs the tests as an unprivileged one.
as_test_user() {
    env "CARGO_TARGET_$(uname -m | tr '[:lower:]' '[:upper:]')_UNKNOWN_LINUX_GNU_RUNNER=${AS_USER[*]}" "$@"
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# private_apt SUITE ARCH APT-GET-ARGUMENTS...
# apt-get with a state of its own, which changes nothing on the host. It uses the host's mirrors.
private_apt() {
    local suite=$1 arch=$2 state=$tools/apt/$1-$2
    shift 2
    local options=(
        -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Acquire::Languages=none
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 -o Debug::NoLocking=true
    )
    if [[ ! -e $state/updated ]]; then
        mkdir -p "$state/lists/partial" "$state/archives/partial"
        touch "$state/status"
        {
            echo "deb $(mirror Debian) $suite main"
            echo "deb $(mirror Debian-Security) $suite-security main"
        } >"$state/sources.list"
        apt-get "${options[@]}" --error-on=any update
        touch "$state/updated"
    fi
    apt-get "${options[@]}" "$@"
}

mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sort -u | grep -m1 . ||
        die "this needs a Debian host on which \`apt-get update\` has run"
}

# unpack FOLDER SUITE ARCH PACKAGE...
# Unpacks Debian packages and all that they depend on into FOLDER, once. Nothing is installed.
unpack() {
    local folder=$1 suite=$2 arch=$3 package name
    shift 3
    [[ -e $folder.packages && $(<"$folder.packages") == "$*" ]] && return
    rm -rf "$folder" "$folder.debs"
    mkdir -p "$folder"/usr/{bin,sbin,lib,lib64} "$folder.debs/partial"
    for name in bin sbin lib lib64; do ln -s "usr/$name" "$folder/$name"; done
    private_apt "$suite" "$arch" -o "Dir::Cache::Archives=$folder.debs" \
        install --yes --download-only --no-install-recommends "$@"
    for package in "$folder.debs"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -xC "$folder" --keep-directory-symlink \
            --exclude=./usr/share/{doc,info,locale,man} --exclude=gconv
    done
    rm -r "$folder.debs"
    echo "$*" >"$folder.packages"
}

# unpacked_command FOLDER PROGRAM
# Sets $unpacked to the command that runs PROGRAM with the libraries beside it.
unpacked_command() {
    local libraries
    libraries=$1/usr/lib/$(uname -m)-linux-gnu
    # shellcheck disable=SC2034
    unpacked=("$libraries"/ld-linux-*.so.* --library-path "$libraries:$libraries/systemd" "$1/$2")
}

# conda_tools NAME PACKAGE...
# Installs conda-forge packages in $tools/NAME, once.
conda_tools() {
    local folder=$tools/$1
    shift
    [[ -e $folder.packages && $(<"$folder.packages") == "$*" ]] && return
    command -v micromamba >/dev/null || die "install micromamba, which fetches $*"
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@"
    echo "$*" >"$folder.packages"
}

# Puts the oldest supported Rust first on PATH, with the standard libraries of two other targets.
use_oldest_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
    conda_tools rust {rust,rust-std-aarch64-unknown-linux-gnu,rust-std-x86_64-apple-darwin}="$version"
    PATH=$tools/rust/bin:$PATH
}

# build_static ARCH
# Builds the static pdfx-exec in release mode, and prints its path.
build_static() {
    local triple=$1-unknown-linux-gnu
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$1-linux-gnu-gcc" \
        cargo build --quiet --locked --release --bin pdfx-exec --target "$triple" --target-dir "target/static-$1" &&
        echo "$PWD/target/static-$1/$triple/release/pdfx-exec"
}
