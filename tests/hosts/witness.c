/* witness HOST-FILE USER MNT PID NET IPC UTS CGROUP
 *
 * Prints each protection that it finds missing, and then exits with 70. The last arguments are the
 * caller's namespaces, as readlink shows them. It runs under filters that make any one call fail,
 * so only a call that gets through counts as evidence.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

static int status;

static void say(const char *line) {
    struct iovec piece = {(void *)line, strlen(line)};
    if (write(1, piece.iov_base, piece.iov_len) < 0) writev(1, &piece, 1);
}

static void missing_if(int is_missing, const char *protection) {
    char line[64];
    if (!is_missing) return;
    snprintf(line, sizeof line, "missing %s\n", protection);
    say(line);
    status = 70;
}

static int is_writable(const char *path) {
    struct statvfs mount;
    return statvfs(path, &mount) == 0 && !(mount.f_flag & ST_RDONLY);
}

static int is_current(const char *namespace) {
    char path[64], link[64] = "";
    snprintf(path, sizeof path, "/proc/self/ns/%.*s", (int)strcspn(namespace, ":"), namespace);
    return readlink(path, link, sizeof link - 1) > 0 && strcmp(link, namespace) == 0;
}

int main(int argc, char **argv) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{0}};
    struct utsname names;
    struct rlimit limit;
    struct stat file;

    say("started\n");
    for (int fd = 3; fd < 64; fd++) missing_if(fcntl(fd, F_GETFD) >= 0, "descriptors");
    missing_if(access(argv[1], F_OK) == 0 || stat(argv[1], &file) == 0, "pivot_root");
    missing_if(is_writable("/") || is_writable("/usr/bin"), "read_only");
    for (int i = 2; i < argc; i++) missing_if(is_current(argv[i]), "namespace");
    missing_if(uname(&names) == 0 && strcmp(names.nodename, "sandbox") != 0, "hostname");
    missing_if(getsid(0) >= 0 && getpid() > 0 && getsid(0) != getpid(), "session");
    missing_if(syscall(SYS_capget, &header, sets) == 0 && (sets[0].permitted | sets[1].permitted), "capabilities");
    missing_if(prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) == 1, "bounding_set");
    missing_if(getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_max > 1040, "rlimits");
    missing_if(getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_max > 1, "core_limit");
    /* These flags are invalid, so EINVAL shows that the call reached the kernel. */
    missing_if(syscall(SYS_unshare, -1L) < 0 && errno == EINVAL, "seccomp");
    missing_if(open("/dev/zero", O_WRONLY) >= 0, "landlock");
    return status;
}
