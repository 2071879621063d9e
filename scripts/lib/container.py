"""container.py PROFILE ROOT COMMAND...: prints the OCI configuration of a Docker-like container."""

import json
import os
import sys

profile, root, *command = sys.argv[1:]
owner = os.stat(root)


def mount(destination, kind, source, *options):
    return {"destination": destination, "type": kind, "source": source, "options": options}


with open(profile, encoding="utf-8") as file:
    seccomp = json.load(file)

json.dump(
    {
        "ociVersion": "1.0.2",
        "root": {"path": root, "readonly": True},
        "process": {
            "args": command,
            "cwd": "/srv",
            "env": ["PATH=/usr/bin"],
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": True,
            # A rootless container has only uid 0, which needs this one to map itself.
            "capabilities": {kind: ["CAP_SETFCAP"] for kind in ("bounding", "effective", "permitted")},
        },
        "mounts": [
            mount("/proc", "proc", "proc"),
            mount("/dev", "tmpfs", "tmpfs", "mode=755"),
            mount("/tmp", "tmpfs", "tmpfs", "noexec", "nosuid", "nodev"),
            mount("/srv", "bind", f"{root}/srv", "bind"),
            *(mount(path, "bind", path, "rbind") for path in ("/usr", "/etc")),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("user", "mount", "pid", "network", "ipc", "uts")],
            "uidMappings": [{"containerID": 0, "hostID": owner.st_uid, "size": 1}],
            "gidMappings": [{"containerID": 0, "hostID": owner.st_gid, "size": 1}],
            "maskedPaths": ["/proc/keys", "/proc/timer_list"],
            "readonlyPaths": ["/proc/sys"],
            "seccomp": seccomp,
        },
    },
    sys.stdout,
)
