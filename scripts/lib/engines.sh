# shellcheck shell=bash disable=SC2154
# The guests of scripts/test-vm that run containers. They boot Debian from a disk that is
# kept, because importing an image under emulation takes minutes.

engines=$tools/engines
readonly ENGINE_PACKAGES=(
    systemd systemd-sysv dbus kmod linux-image-cloud-amd64 tiny-initramfs apparmor iproute2 iptables procps
    docker.io docker-cli docker-buildx docker-compose podman crun containerd containernetworking-plugins
)

# Only Debian's testing release has Docker 28, and the containerd 2 that `hostUsers: false` needs.
declare -rA ENGINE_SUITE=([docker]=trixie [podman]=trixie [docker-testing]=forky [kubelet]=forky)

is_engine() { [[ ${ENGINE_SUITE[$1]-} ]]; }

# bootstrap SUITE TARGET PACKAGE...: installs Debian in a folder or a .tar, once.
bootstrap() { once "$2" bootstrap_now "$@"; }

bootstrap_now() {
    local suite=$1 target=$2
    shift 2
    rm -rf "$engines/$suite.disk"
    # It uses the host's mirror, and so the host's rules for that mirror.
    unshare --mount mmdebstrap --aptopt="$(apt-config dump Acquire::Check-Valid-Until; echo 'Acquire::Retries "3";')" \
        --quiet --variant=apt --dpkgopt=force-unsafe-io --include="apt $*" \
        --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' "$suite" "$target" "deb $(mirror Debian) $suite main"
}

fetch_engine() {
    local root=$engines/${ENGINE_SUITE[$1]} image_tools
    [[ $arch == x86_64 && $EUID == 0 ]] || die "the $1 guest needs x86_64, and root to make its disk"
    mkdir -p "$engines"
    [[ $1 == docker* ]] && bootstrap trixie "$engines/trixie" "${ENGINE_PACKAGES[@]}"
    bootstrap "${root##*/}" "$root" "${ENGINE_PACKAGES[@]}"
    # The guest has no network, so its stand-in for Debian's image has the Dockerfile's tools already.
    read -ra image_tools < <(sed -n 's/^ARG TOOLS="\(.*\)"/\1/p' deploy/docker/Dockerfile)
    bootstrap trixie "$engines/tools.tar" "${image_tools[@]}"
    bootstrap trixie "$engines/stock.tar"
    [[ $1 == kubelet ]] && conda_tools kubernetes kubernetes-node
    [[ -e $root.disk ]] && return
    : >"$root/etc/resolv.conf"
    ln -f "$engines"/{tools,stock}.tar "$root/srv/"
    install -m 644 scripts/vm/engine-test.service "$root/etc/systemd/system/"
    mkfs.ext4 -q -F -d "$root" "$root.disk.part" 16G >/dev/null
    mv "$root".disk{.part,}
}

# What changes between runs reaches the guest as an archive on a second disk.
boot_engine() {
    local root=$work/root system=$engines/${ENGINE_SUITE[$1]}
    rm -rf "$root"
    install_tests "$root"
    cp -r deploy "$root$PWD/"
    ln -s "$PWD" "$root/opt/tests/checkout"
    case $1 in
    docker*)
        scripts/package "$root/opt/tests/packages" >/dev/null
        # Some containment tests need these, and the image lacks them.
        install "$engines"/trixie/usr/bin/{mount,umount} "$root/opt/tests/"
        ;;
    kubelet) install "$tools/kubernetes/bin/kubelet" "$root/opt/tests/" ;;
    esac
    tar -cf "$work/tests.disk" -C "$root" .
    emulate "$1" 3600 "$system.disk" \
        "root=/dev/nvme0n1 rootwait rw systemd.unit=engine-test.service systemd.show_status=no engine=${1%-testing}" \
        -kernel "$system"/boot/vmlinuz-* \
        -drive "file=$work/tests.disk,format=raw,if=none,id=tests" -device virtio-blk-pci,drive=tests
}
