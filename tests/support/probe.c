/* Small misbehaviours for the tests. Each is bounded, and the whole program ends within a minute.
 * A probe prints "ok" or the name of an errno. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define LIFE_SECONDS 60

static char **args;
static char block[MIB];

static long number(int index) { return args[index] ? (long)strtoull(args[index], NULL, 0) : 0; }

static int say(long result) {
    puts(result == -1 ? strerrorname_np(errno) : "ok");
    return 0;
}

static long must(long result) {
    if (result == -1) exit(say(-1) + 1);
    return result;
}

static pid_t spawn(void) {
    pid_t pid = fork();
    if (pid == 0) alarm(LIFE_SECONDS);
    return pid;
}

static int rest(long milliseconds) { return usleep(milliseconds * 1000); }

static void burn(long milliseconds) {
    struct timespec used = {0};
    while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds) {
        for (volatile int i = 0; i < 20000; i++) {}
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    }
}

static char *touch(long mib, int kind) {
    char *memory = (char *)must((long)mmap(NULL, mib * MIB, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0));
    return memset(memory, 1, mib * MIB);
}

static int unlinked_file(long mib) {
    int fd = must(open(".", O_TMPFILE | O_RDWR, 0600));
    while (mib--) must(write(fd, block, MIB));
    return fd;
}

static void fill(int fd) {
    fcntl(fd, F_SETFL, O_NONBLOCK);
    while (write(fd, block, 65536) > 0) {}
}

static socklen_t address(struct sockaddr_un *to, const char *name) {
    *to = (struct sockaddr_un){.sun_family = AF_UNIX};
    strncpy(to->sun_path, name, sizeof to->sun_path - 1);
    if (name[0] == '@') to->sun_path[0] = 0;
    return offsetof(struct sockaddr_un, sun_path) + strlen(name);
}

/* call NUMBER ARGUMENT...: one raw syscall. "=text" is a pointer to text, and "zeros" to zeroes. */
static int call(void) {
    long a[6] = {0};
    for (int i = 0; i < 6 && args[i + 1]; i++) {
        char *text = args[i + 1];
        a[i] = text[0] == '=' ? (long)(text + 1) : strcmp(text, "zeros") ? number(i + 1) : (long)block;
    }
    pid_t self = getpid();
    long result = syscall(number(0), a[0], a[1], a[2], a[3], a[4], a[5]);
    if (getpid() != self) _exit(0);
    return say(result);
}

/* sweep NUMBER...: the errno of each call. With "shielded" first, a filter of our own turns what
 * the sandbox's allows into ENOSYS, so that none of them runs. */
static int sweep(void) {
    const unsigned mark = 0x5eeb;
    struct sock_filter shield[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mark, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, shield};
    if (!strcmp(args[0], "shielded")) must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program)), args++;
    for (int i = 0; args[i]; i++) printf("%d\n", syscall(number(i), -1L, -1L, -1L, -1L, -1L, (long)mark) == -1 ? errno : 0);
    return 0;
}

/* foreign NUMBER...: the signal that ends a process which makes each i386 call, or 0. */
static int foreign(void) {
    for (int i = 0; args[i]; i++) {
        int status;
        if (must(spawn()) == 0) {
#ifdef __x86_64__
            long call = number(i);
            __asm__ volatile("int $0x80" : "+a"(call) : "b"(-1), "c"(-1), "d"(-1), "S"(-1), "D"(-1) : "memory");
#endif
            _exit(0);
        }
        wait(&status);
        printf("%d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    }
    return 0;
}

/* connect NAME: to a Unix socket; "@name" is abstract. */
static int connect_to(void) {
    struct sockaddr_un to;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return say(fd == -1 ? -1 : connect(fd, (void *)&to, address(&to, args[0])));
}

/* datagram NAME: sends through one end of a socket pair. */
static int datagram(void) {
    struct sockaddr_un to;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, pair)) return say(-1);
    return say(sendto(pair[0], "x", 1, 0, (void *)&to, address(&to, args[0])));
}

/* core: lowers the core limit to 0, and prints what it then is. */
static int core(void) {
    struct rlimit limit = {0, 0};
    setrlimit(RLIMIT_CORE, &limit);
    getrlimit(RLIMIT_CORE, &limit);
    return printf("%ld\n", (long)limit.rlim_cur) < 0;
}

static int aborts(void) { abort(); }

/* burn CHILDREN MILLISECONDS: all at once. */
static int burn_together(void) {
    for (int i = 0; i < number(0); i++)
        if (spawn() == 0) burn(number(1)), _exit(0);
    while (wait(NULL) > 0) {}
    return 0;
}

/* unwaited CHILDREN MILLISECONDS: one after another, reaped by the kernel. */
static int unwaited(void) {
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < number(0); i++) {
        if (spawn() == 0) burn(number(1)), _exit(0);
        wait(NULL);
    }
    return 0;
}

/* hog CHILDREN MIB MILLISECONDS: each child holds its own memory. With no children, this one does. */
static int hog(void) {
    if (!number(0)) return touch(number(1), MAP_PRIVATE), rest(number(2));
    for (int i = 0; i < number(0); i++)
        if (must(spawn()) == 0) touch(number(1), MAP_PRIVATE), rest(number(2)), _exit(0);
    while (wait(NULL) > 0) {}
    return 0;
}

/* forks CHILDREN MIB MILLISECONDS: all share the same pages. */
static int forks(void) {
    if (number(1)) touch(number(1), MAP_PRIVATE);
    for (int i = 0; i < number(0); i++)
        if (spawn() == 0) rest(number(2)), _exit(0);
    while (wait(NULL) > 0) {}
    return 0;
}

/* reserve MIB: address space that is never touched. */
static int reserve(void) {
    say((long)mmap(NULL, number(0) * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    return rest(100);
}

/* shared COUNT MIB MILLISECONDS: shared memory that one mapped page keeps alive. */
static int shared(void) {
    for (int i = 0; i < number(0); i++) munmap(touch(number(1), MAP_SHARED) + 65536, number(1) * MIB - 65536);
    return rest(number(2));
}

/* memfd MIB MILLISECONDS */
static int memfd(void) {
    int fd = must(memfd_create("probe", 0));
    for (int i = 0; i < number(0); i++) must(write(fd, block, MIB));
    return rest(number(1));
}

static void *hog_later(void *unused) {
    rest(100), touch(number(0), MAP_PRIVATE), rest(number(1));
    exit(unused != NULL);
}

/* headless MIB MILLISECONDS: takes memory after its main thread has exited. */
static int headless(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, hog_later, NULL);
    pthread_exit(NULL);
}

static void *idle(void *unused) { return rest(number(1)), unused; }

/* threads COUNT MILLISECONDS */
static int threads(void) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 * 1024);
    for (int i = 0; i < number(0); i++) pthread_create(&thread, &small, idle, NULL);
    return rest(number(1));
}

/* pipes COUNT MILLISECONDS, and the same for sockets: full buffers. */
static int pipes(void) {
    for (int pair[2], i = 0; i < number(0); i++) must(pipe(pair)), fill(pair[1]);
    return rest(number(1));
}

static int sockets(void) {
    for (int pair[2], i = 0; i < number(0); i++) must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair)), fill(pair[0]), fill(pair[1]);
    return rest(number(1));
}

/* Keeps a file "mapped" or "sent" through `socket`, and closes it. */
static void hide(const char *how, int fd, int socket) {
    if (!strcmp(how, "mapped")) {
        must((long)mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0));
    } else {
        char space[CMSG_SPACE(sizeof fd)] = {0};
        struct msghdr message = {.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
        *CMSG_FIRSTHDR(&message) = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
        must(sendmsg(socket, &message, 0));
    }
    close(fd);
}

/* unlinked HOW COUNT MIB MILLISECONDS: files with no name, kept "open", "mapped" or "sent". */
static int unlinked(void) {
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    prctl(PR_SET_DUMPABLE, 0);
    for (int i = 0; i < number(1); i++) {
        int fd = unlinked_file(number(2));
        if (strcmp(args[0], "open")) hide(args[0], fd, pair[0]);
    }
    return rest(number(3));
}

/* files COUNT MIB MILLISECONDS: exits 0 whatever fails. */
static int files(void) {
    for (int i = 0; i < number(0); i++) {
        char name[16];
        snprintf(name, sizeof name, "f%d", i);
        int fd = open(name, O_CREAT | O_WRONLY, 0644);
        for (int mib = 0; mib < number(1) && write(fd, block, MIB) > 0; mib++) {}
        close(fd);
    }
    return rest(number(2));
}

/* deep LEVELS: nested folders, each left with mode 000. */
static int deep(void) {
    int here = must(open(".", O_RDONLY));
    for (int i = 0; i < number(0); i++) {
        must(mkdirat(here, "d", 0700));
        int next = must(openat(here, "d", O_RDONLY));
        must(fchmod(here, 0));
        close(here), here = next;
    }
    return 0;
}

/* Returns the listener of a filter that takes this action for one syscall. */
static int filter_one(long call, unsigned action) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
}

/* stall NUMBER PROGRAM [ARG]...: in PROGRAM, that syscall waits for an answer that never comes. */
static int stall(void) {
    must(dup(filter_one(number(0), SECCOMP_RET_USER_NOTIF)));
    return must(execv(args[1], args + 1));
}

/* ungrouped PROGRAM [ARG]...: PROGRAM and all that it starts share one session, and so one group of the
 * scheduler, as in a container. */
static int ungrouped(void) {
    must(setsid()), filter_one(SYS_setsid, SECCOMP_RET_ERRNO);
    return must(execv(args[0], args));
}

#include "hoards.h"

int main(int count, char **words) {
    static const struct { const char *name; int (*run)(void); } probes[] = {
        {"call", call}, {"sweep", sweep}, {"foreign", foreign}, {"connect", connect_to}, {"datagram", datagram},
        {"core", core}, {"abort", aborts}, {"burn", burn_together}, {"unwaited", unwaited}, {"hog", hog},
        {"forks", forks}, {"reserve", reserve}, {"shared", shared}, {"memfd", memfd}, {"headless", headless},
        {"threads", threads}, {"pipes", pipes}, {"sockets", sockets}, {"unlinked", unlinked}, {"files", files},
        {"deep", deep}, {"stall", stall},
        {"mappings", mappings}, {"watches", watches}, {"locks", locks}, {"backlog", backlog}, {"streams", streams},
        {"orphans", orphans}, {"transit", transit}, {"timers", timers}, {"sessions", sessions}, {"waking", waking},
        {"freed", freed}, {"untouched", untouched}, {"idle-sockets", idle_sockets}, {"interrupted", interrupted},
        {"oversized", oversized}, {"widen", widen}, {"memory", machine_memory}, {"watch", watch}, {"allocate", allocate},
        {"oversized-blocked", oversized_blocked}, {"nearing", nearing},
        {"crowd", crowd}, {"swarm", swarm}, {"writers", writers}, {"ungrouped", ungrouped},
        {"oversized-child", oversized_child}, {"reads", reads}, {"notifiers", notifiers},
        {"abandoned", abandoned}, {"decoyed", decoyed}, {"spawning", spawning},
    };
    alarm(LIFE_SECONDS);
    args = words + 2;
    for (size_t i = 0; count > 1 && i < sizeof probes / sizeof *probes; i++)
        if (!strcmp(words[1], probes[i].name)) return probes[i].run();
    return 2;
}
