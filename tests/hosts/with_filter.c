/* with_filter FILE PROGRAM [ARG]...: runs PROGRAM under the seccomp program in FILE. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static struct sock_filter code[BPF_MAXINSNS];
    ssize_t size = argc < 3 ? -1 : read(open(argv[1], O_RDONLY | O_CLOEXEC), code, sizeof code);
    struct sock_fprog program = {.len = size / sizeof code[0], .filter = code};
    if (size > 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) {
        execv(argv[2], argv + 2);
        /* The filter may refuse execve itself. */
        syscall(SYS_execveat, AT_FDCWD, argv[2], argv + 2, environ, 0);
    }
    perror("with_filter");
    return 99;
}
