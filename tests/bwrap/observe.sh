# Prints what a sandboxed program can see of its sandbox.
echo "$(uname -n) $(pwd -P) $(umask) process $$"
env -u BWRAP -u JAIL -u PRLIMIT | sort
grep -E '^(Uid|Gid|Groups|NSsid|Cap...|NoNewPrivs|Seccomp|SigBlk):' /proc/self/status
for name in cgroup ipc mnt net pid user uts; do
    case $1 in *" $(readlink /proc/self/ns/$name) "*) echo "shares $name" ;; esac
done
echo descriptors /proc/self/fd/*
find / -fstype devpts -printf '%p %y %m\n' -o -printf '%p %y %m %U:%G %l\n' \
    \( -fstype proc -o -path /usr -o -path /bin -o -path '/lib*' \) -prune \
    -o -type f -printf '%p holds %s\n' 2>&1 | sort
echo mounts:
cat /proc/self/mountinfo
