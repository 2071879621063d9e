"""Prints the text of PDFs through `pdfx-exec serve`: python3 client.py FILE.pdf...

Start the server once and keep it: each request then finds a sandbox ready.
"""

import json
import subprocess
import sys


def text_of(server, path):
    request = {
        "id": path,
        "inputs": [{"path": path, "name": "upload.pdf"}],
        "command": ["pdftotext", "upload.pdf", "-"],
    }
    print(json.dumps(request), file=server.stdin, flush=True)
    # With several requests in flight, replies come in any order: match them by "id".
    line = server.stdout.readline()
    if not line:
        sys.exit("pdfx-exec serve has ended")
    reply = json.loads(line)
    if reply["error"]:
        raise ValueError(reply["error"]["message"])
    if reply["exit_status"] != 0 or reply["stdout"] is None:
        raise ValueError(reply["limit"] or reply["stderr"].strip())
    return reply["stdout"]


failed = False
command = ["pdfx-exec", "serve", "--timeout", "30s"]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as server:
    for path in sys.argv[1:]:
        try:
            print(text_of(server, path), end="")
        except ValueError as error:
            print(f"{path}: {error}", file=sys.stderr)
            failed = True
sys.exit(failed)
