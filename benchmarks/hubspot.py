"""Loads deals from the HubSpot stand-in: `python -m benchmarks.hubspot [--deals N]`.

The stand-in's rate limits are lifted, so the time is that of the loader and of the stand-in.
"""

import argparse
import sys
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import measure
from bq_platform_tests.rig.hubspot import HubSpot, Record, serving_hubspot
from bq_platform_tests.rig.sandbox import Sandbox

_KINDS = ("string", "number", "enumeration", "datetime", "bool", "date")
_VARIANTS = 997  # deals share this many sets of values, which keeps the stand-in small
_NEW_YEAR = 1_704_067_200_000


def _value(kind: str, seed: int) -> str:
    return {
        "string": f"Some words about {seed}",
        "number": f"{seed}.25",
        "enumeration": f"choice_{seed % 7}",
        "datetime": f"2024-03-{seed % 28 + 1:02}T10:{seed % 60:02}:00Z",
        "bool": "true" if seed % 2 else "false",
        "date": f"2024-04-{seed % 28 + 1:02}",
    }[kind]


def _fill(hubspot: HubSpot, deals: int, properties: int) -> None:
    types = {f"deal_property_{n}": _KINDS[n % len(_KINDS)] for n in range(properties)}
    variants = [
        {name: _value(kind, seed * properties + n) for n, (name, kind) in enumerate(types.items())}
        for seed in range(_VARIANTS)
    ]
    hubspot["deals"].types = types
    for id_ in range(1, deals + 1):
        hubspot["deals"].live[id_] = Record(id_, _NEW_YEAR + id_ * 1000, variants[id_ % _VARIANTS])
        hubspot.link(id_, "companies", [id_ % 5000])
        hubspot.link(id_, "contacts", range(id_, id_ + id_ % 3))
    hubspot.reindex()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deals", type=int, default=100_000)
    parser.add_argument("--properties", type=int, default=300)
    arguments = parser.parse_args()
    deals = arguments.deals
    with serving_hubspot() as hubspot, TemporaryDirectory() as folder:
        _fill(hubspot, deals, arguments.properties)
        project = Sandbox(Path(folder))
        project.configure(tables={"crm.deals": {"source": hubspot.source()}})

        def sync(title: str, least: int) -> None:
            hubspot.calls.clear()
            usage = measure([(sys.executable, "-m", "bq_platform", "sync")], project.root)
            (found,) = project.query("SELECT COUNT(*) FROM crm.deals")
            if found != (len(hubspot["deals"].live),):
                sys.exit(f"{title}: the table has the wrong number of rows, {found[0]:,}")
            print(
                f"| {title} | {usage.wall_seconds:.1f} s | {usage.peak_mb:.0f} MB "
                f"| {len(hubspot.calls):,} | {least:,} |",
                flush=True,
            )

        print(f"{deals:,} deals with {arguments.properties} properties and two associations\n")
        print("| Sync | Time | Peak memory | Requests | Least possible |\n|---|---|---|---|---|")
        # The properties, then the listing with its associations inline.
        sync("First load", 1 + ceil(deals / 100))
        sync("Idle", 2)  # one request for edits, and one for deletions
        hubspot.put(1, deal_property_0="edited")
        hubspot.archive(deals // 2)
        sync("One edit, one deletion", 3)  # those two, and the edited deal with its links


if __name__ == "__main__":
    main()
