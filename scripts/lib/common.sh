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

# once FOLDER COMMAND...
# Has COMMAND make FOLDER anew, unless the same command has done so.
once() {
    local stamp=$1.made
    [[ -e $stamp && $(<"$stamp") == "${*:2}" ]] && return
    rm -rf "$1" "$stamp"
    "${@:2}"
    echo "${*:2}" >"$stamp"
}

# unpack FOLDER SUITE ARCH PACKAGE...
# Unpacks Debian packages and all that they depend on into FOLDER, once. Nothing is installed.
unpack() { once "$1" unpack_now "$@"; }

unpack_now() {
    local folder=$1 suite=$2 arch=$3 package name
    shift 3
    rm -rf "$folder.debs"
    mkdir -p "$folder"/usr/{bin,sbin,lib,lib64} "$folder.debs/partial"
    for name in bin sbin lib lib64; do ln -s "usr/$name" "$folder/$name"; done
    private_apt "$suite" "$arch" -o "Dir::Cache::Archives=$folder.debs" \
        install --yes --download-only --no-install-recommends "$@"
    for package in "$folder.debs"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -xC "$folder" --keep-directory-symlink \
            --exclude=./usr/share/{doc,info,locale,man} --exclude=gconv
    done
    rm -r "$folder.debs"
}

# unpacked_command FOLDER PROGRAM
# Sets $unpacked to the command that runs PROGRAM with the libraries beside it.
unpacked_command() {
    local libraries
    libraries=$1/usr/lib/$(uname -m)-linux-gnu
    # shellcheck disable=SC2034
    unpacked=("$libraries"/ld-linux-*.so.* --library-path "$libraries:$libraries/systemd" "$1/$2")
}

# conda_tools, npm_tools or python_tools NAME PACKAGE...
# Each installs packages in $tools/NAME, once.
conda_tools() { once "$tools/$1" conda_install "$tools/$1" "${@:2}"; }
npm_tools() { once "$tools/$1" npm_install "$tools/$1" "${@:2}"; }
python_tools() { once "$tools/$1" venv_install "$tools/$1" "${@:2}"; }

conda_install() {
    command -v micromamba >/dev/null || die "install micromamba, which fetches ${*:2}"
    micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

npm_install() { npm install --silent --no-audit --no-fund --prefix "$@"; }

venv_install() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# use_rust_for TARGET...
# Does nothing if the installed Rust has these targets. Otherwise it takes conda-forge's, which is older
# than the crate asks for, and builds their standard libraries from source.
use_rust_for() {
    local target lacks=
    for target; do [[ -d $(rustc --print target-libdir --target "$target") ]] || lacks=yes; done
    [[ $lacks ]] || return 0
    conda_tools rust {rust,rust-src}=1.96
    PATH=$tools/rust/bin:$PATH
    # shellcheck disable=SC2317
    cargo() { RUSTC_BOOTSTRAP=1 command cargo "$@" -Zbuild-std --ignore-rust-version; }
}

# build_static ARCH
# Builds the static pdfx-exec in release mode, and prints its path.
build_static() {
    local triple=$1-unknown-linux-gnu
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$1-linux-gnu-gcc" \
        cargo build --quiet --locked --release --bin pdfx-exec --target "$triple" --target-dir "target/static-$1" &&
        echo "$PWD/target/static-$1/$triple/release/pdfx-exec"
}
