"""Keeps tests on this machine: no telemetry, no credential discovery, no host but loopback."""

import ipaddress
import os
import sys

ENVIRONMENT = {
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}


def enforce():
    os.environ.update(ENVIRONMENT)
    for name in ("BQP_TARGET", "BQP_DIR", "DAGSTER_HOME", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    sys.addaudithook(_refuse_other_hosts)


def _refuse_other_hosts(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if not is_loopback(host):
        raise RuntimeError(f"a test tried to reach {host}")


def is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
