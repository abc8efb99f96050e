"""Syncs a project, and dies by SIGKILL at a chosen moment.

usage: python -m bq_platform_tests.rig.killed_sync DIR MODULE:CLASS.METHOD before|after CALL
"""

import os
import signal
import sys
from functools import reduce
from importlib import import_module

from bq_platform import sync


def main(folder, place, moment, call):
    module, path = place.split(":")
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, import_module(module))
    real, calls = getattr(owner, name), []

    def fatal(*arguments, **options):
        calls.append(None)
        if len(calls) == int(call) and moment == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        result = real(*arguments, **options)
        if len(calls) == int(call):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, fatal)
    sync(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
