"""Runs the command in its arguments, and prints what that used as JSON.

Linux starts a child's peak memory at its parent's. The benchmark's own process grows while it makes
and checks data, so each command is started from this one, which imports next to nothing.
"""

import json
import os
import sys
import time

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def main(command: list[str]) -> int:
    output_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    started = time.perf_counter()
    child = os.posix_spawn(command[0], command, os.environ, file_actions=output_to_stderr)
    _, status, used = os.wait4(child, 0)
    usage = {
        "wall_seconds": time.perf_counter() - started,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_mb": used.ru_maxrss * _MAXRSS_BYTES / 1e6,
    }
    print(json.dumps(usage))
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
