/* Part of probe.c: ways to hold what a process's own counters do not show. Each takes how long to
 * hold on last. */
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <netinet/in.h>

#define PAGE 4096L

/* Runs `take` in each of `count` children in turn, which stay. */
static int in_children(long count, void (*take)(void), long milliseconds) {
    int done[2];
    must(pipe(done));
    while (count--) {
        if (must(spawn()) == 0) take(), must(write(done[1], "", 1)), pause();
        must(read(done[0], block, 1));
    }
    return rest(milliseconds);
}

static void nothing(void) {}

/* mappings CHILDREN: about 14 MiB of the kernel's for each. */
static int mappings(void) {
    char *area = (char *)must((long)mmap(NULL, 64000 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    for (long page = 0; page < 64000; page += 2) must(mprotect(area + page * PAGE, PAGE, PROT_READ));
    return in_children(number(0), nothing, number(1));
}

static void add_watches(void) {
    int events[400];
    for (int i = 0; i < 400; i++) events[i] = must(eventfd(0, 0));
    for (int set = 0; set < 250; set++)
        for (int i = 0, epoll = must(epoll_create1(0)); i < 400; i++)
            must(epoll_ctl(epoll, EPOLL_CTL_ADD, events[i], &(struct epoll_event){.events = EPOLLIN}));
}

/* watches CHILDREN: 100,000 epoll watches for each. */
static int watches(void) { return in_children(number(0), add_watches, number(1)); }

static void add_locks(void) {
    for (int file = 0; file < 900; file++)
        for (int i = 0, fd = must(open("/tmp", O_TMPFILE | O_RDWR, 0600)); i < 100; i++)
            must(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 2 * i, .l_len = 1}));
}

/* locks CHILDREN: 90,000 byte-range locks for each. */
static int locks(void) { return in_children(number(0), add_locks, number(1)); }

static void add_backlog(void) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    socklen_t length = sizeof name;
    int listener = must(socket(AF_UNIX, SOCK_STREAM, 0));
    must(bind(listener, (void *)&name, sizeof name.sun_family)), must(listen(listener, 100));
    must(getsockname(listener, (void *)&name, &length));
    for (int i = 0, fd; i < 100; i++)
        fd = must(socket(AF_UNIX, SOCK_STREAM, 0)), must(connect(fd, (void *)&name, length)), fill(fd), close(fd);
}

/* backlog CHILDREN: 100 full connections for each, closed and never accepted. */
static int backlog(void) { return in_children(number(0), add_backlog, number(1)); }

static void add_decoys(void) {
    for (int i = 0; i < 400; i++) must(socket(AF_INET, SOCK_DGRAM, 0));
    add_backlog();
}

/* decoyed CHILDREN: as `backlog`, beside more idle sockets of another kind. */
static int decoyed(void) { return in_children(number(0), add_decoys, number(1)); }

/* Full TCP connections on the loopback interface. */
static int connections(int are_kept) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof name;
    int listener = must(socket(AF_INET, SOCK_STREAM, 0));
    must(bind(listener, (void *)&name, length)), must(listen(listener, number(0))), must(getsockname(listener, (void *)&name, &length));
    for (int i = 0, fd; i < number(0); i++) {
        fd = must(socket(AF_INET, SOCK_STREAM, 0)), must(connect(fd, (void *)&name, length)), fill(fd);
        must(are_kept ? accept(listener, NULL, NULL) : close(fd));
    }
    return rest(number(1));
}

/* streams COUNT */
static int streams(void) { return connections(1); }

/* abandoned COUNT: these are closed, and never accepted. */
static int abandoned(void) { return connections(0); }

/* orphans HOW COUNT: unlinked files of 16 MiB, "mapped" or "sent", written by children that nobody waits for. */
static int orphans(void) {
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    must(sigaction(SIGCHLD, &(struct sigaction){.sa_flags = SA_NOCLDWAIT}, NULL));
    for (int i = 0; i < number(1); i++) {
        int fd = unlinked_file(0);
        if (must(spawn()) == 0) {
            for (int mib = 0; mib < 16; mib++) must(write(fd, block, MIB));
            _exit(0);
        }
        wait(NULL);
        hide(args[0], fd, pair[0]);
    }
    return rest(number(2));
}

/* transit COUNT: descriptors that nobody receives. */
static int transit(void) {
    for (int pair[2], i = 0; i < number(0); i++) {
        if (i % 100 == 0) must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
        hide("sent", must(dup(0)), pair[0]);
    }
    say(0), fflush(stdout);
    return rest(number(1));
}

/* timers COUNT: prints how many could be made. */
static int timers(void) {
    int made = 0;
    while (made < number(0) && timer_create(CLOCK_MONOTONIC, NULL, &(timer_t){0}) == 0) made++;
    return printf("%d\n", made) < 0;
}

/* notifiers COUNT: prints how many inotify instances could be made, with each call for that by turns. */
static int notifiers(void) {
    int made = 0;
    while (made < number(0) && (made % 2 ? inotify_init() : inotify_init1(0)) >= 0) made++;
    return printf("%d\n", made) < 0;
}

/* sessions COUNT BUSY-MILLISECONDS: prints how many children got a session. Then all of them run at once. */
static int sessions(void) {
    int said[2], gate[2], made = 0;
    must(pipe(said)), must(pipe(gate));
    for (int i = 0; i < number(0); i++) {
        if (must(spawn()) == 0) {
            close(gate[1]), must(write(said[1], setsid() > 0 ? "y" : "n", 1)), must(read(gate[0], block, 1));
            if (number(1)) setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {number(1) / 1000, number(1) % 1000 * 1000}}, NULL);
            while (number(1)) {}
            _exit(0);
        }
        must(read(said[0], block, 1)), made += block[0] == 'y';
    }
    printf("%d\n", made), fflush(stdout), close(gate[1]);
    while (wait(NULL) > 0) {}
    return 0;
}

static int undo_pauses(long nanoseconds) {
    timer_t timer;
    if (timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer)) return -1;
    return timer_settime(timer, 0, &(struct itimerspec){{0, nanoseconds}, {0, nanoseconds}}, NULL);
}

/* waking COUNT MIB: as `shared`, with a timer that undoes every pause. */
static int waking(void) {
    must(undo_pauses(200000));
    return shared();
}

static void ignore(int signal) { (void)signal; }

/* These stay within a small budget. */

/* freed MIB: frees twenty shared mappings of that size, and keeps as many of one page. */
static int freed(void) {
    for (int i = 0; i < 20; i++) touch(1, MAP_SHARED), munmap(touch(number(0), MAP_SHARED), number(0) * MIB);
    return rest(number(1));
}

/* untouched MIB: a shared mapping. */
static int untouched(void) {
    must((long)mmap(NULL, number(0) * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    return rest(number(1));
}

/* idle-sockets PAIRS */
static int idle_sockets(void) {
    for (int pair[2], i = 0; i < number(0); i++) must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    return rest(number(1));
}

/* spawning MIB: holds that much, and has a child that is slow between vfork and its end. */
static int spawning(void) {
    touch(number(0), MAP_PRIVATE);
    if (vfork() == 0) _exit(rest(number(1)));
    return wait(NULL) == -1;
}

/* reads PATH: maps a file, or stdin for "-", and reads every page. */
static int reads(void) {
    int fd = strcmp(args[0], "-") ? must(open(args[0], O_RDONLY)) : 0;
    long size = must(lseek(fd, 0, SEEK_END));
    must((long)mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0));
    return 0;
}

/* interrupted COUNT: shared mappings, under a stream of signals that restart no call. */
static int interrupted(void) {
    must(sigaction(SIGPROF, &(struct sigaction){.sa_handler = ignore}, NULL));
    timer_t timer;
    must(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF}, &timer));
    must(timer_settime(timer, 0, &(struct itimerspec){{0, 500000}, {0, 500000}}, NULL));
    for (int i = 0; i < number(0); i++)
        munmap((void *)must((long)mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0)), PAGE);
    return 0;
}

/* oversized MIB: ignores the signal for a file that is too large, and writes an unlinked one. */
static int oversized(void) {
    signal(SIGXFSZ, SIG_IGN);
    for (int fd = unlinked_file(0), mib = 0; mib < number(0) && write(fd, block, MIB) > 0; mib++) {}
    return 0;
}

/* oversized-blocked MIB MILLISECONDS: blocks that signal instead, and closes the file. */
static int oversized_blocked(void) {
    sigset_t all;
    sigfillset(&all), sigdelset(&all, SIGALRM), sigprocmask(SIG_BLOCK, &all, NULL);
    oversized(), close_range(3, ~0U, 0);
    return rest(number(1));
}

/* nearing CHILDREN MIB TIMES: they idle, while it takes and frees disk room until it has become nicer.
 * Prints by how much. */
static int nearing(void) {
    int before = getpriority(PRIO_PROCESS, 0), now = before;
    for (int i = 0; i < number(0); i++)
        if (must(spawn()) == 0) pause();
    for (int i = 0; i < number(2) && now == before; i++, now = getpriority(PRIO_PROCESS, 0)) {
        int fd = unlinked_file(0);
        posix_fallocate(fd, 0, number(1) * MIB), rest(150), close(fd), rest(150);
    }
    return printf("%d\n", now - before) < 0;
}

/* crowd CHILDREN MIB MILLISECONDS: they take sessions, and then all fill memory at once, in a call that
 * SIGSTOP does not interrupt. */
static int crowd(void) {
    int gate[2];
    must(pipe(gate));
    for (int i = 0; i < number(0); i++)
        if (must(spawn()) == 0) {
            setsid(), close(gate[1]), must(read(gate[0], block, 1));
            touch(number(1), MAP_PRIVATE | MAP_POPULATE), rest(number(2)), _exit(0);
        }
    rest(300), close(gate[1]);
    while (wait(NULL) > 0) {}
    return 0;
}

/* swarm PROCESSES MIB MILLISECONDS: they fork in a tree, keep the cores busy for a moment, and then fill
 * memory as `crowd` does. Timers undo every pause. */
static int swarm(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long left = number(0), half; (half = left / 2) > 0;) left = must(spawn()) == 0 ? half : left - half;
    setsid(), undo_pauses(5000000);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 300);
    touch(number(1), MAP_PRIVATE | MAP_POPULATE), rest(number(2));
    while (wait(NULL) > 0) {}
    return 0;
}

/* writers CHILDREN MIB: each writes a file with one call, which SIGSTOP does not interrupt. */
static int writers(void) {
    char *zeros = (char *)must((long)mmap(NULL, number(1) * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (int i = 0; i < number(0); i++)
        if (must(spawn()) == 0) sprintf(block, "%d", i), must(write(must(creat(block, 0600)), zeros, number(1) * MIB)), _exit(0);
    while (wait(NULL) > 0) {}
    return 0;
}

/* oversized-child MIB MILLISECONDS: waits that long first, and its parent exits 0 in any case. */
static int oversized_child(void) {
    if (must(spawn()) == 0) rest(number(1)), _exit(oversized());
    return wait(NULL) == -1;
}

/* widen: asks for every core, and prints how many it then has. */
static int widen(void) {
    cpu_set_t cores;
    memset(&cores, 0xff, sizeof cores);
    must(sched_setaffinity(0, sizeof cores, &cores)), must(sched_getaffinity(0, sizeof cores, &cores));
    return printf("%d\n", CPU_COUNT(&cores)) < 0;
}

/* memory: prints the machine's, in MiB. */
static int machine_memory(void) {
    struct sysinfo info;
    must(sysinfo(&info));
    return printf("%ld\n", (long)(info.totalram * info.mem_unit / MIB)) < 0;
}

/* watch FOLDER MASK: makes a file there, and prints the name in the first event. */
static int watch(void) {
    int events = must(inotify_init1(0));
    must(inotify_add_watch(events, args[0], number(1))), must(chdir(args[0])), must(creat("seen", 0600));
    must(read(events, block, PAGE));
    return puts(((struct inotify_event *)block)->name) < 0;
}

/* allocate COUNT MIB: files, with fallocate. Prints how many it got. */
static int allocate(void) {
    int made = 0;
    while (made < number(0) && syscall(SYS_fallocate, unlinked_file(0), 0, 0L, number(1) * MIB) == 0) made++;
    return printf("%d\n", made) < 0;
}
