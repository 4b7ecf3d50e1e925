"""Builds on a Dask cluster: any concurrent.futures.Executor can compile.

pip install distributed
python examples/dask_build.py [INSTANCES.yaml] [--target gfx942] [--out build] [--scheduler ADDRESS]
"""

import argparse
import sys

from distributed import Client

from ckgen.extend import build, read_instances


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("instances", nargs="?", default="instances.yaml")
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--out", default="build")
    parser.add_argument("--scheduler", help="of a running cluster; by default a local one is started")
    arguments = parser.parse_args()

    catalog = read_instances(arguments.instances)
    # Every worker needs ckgen and the same compiler as this machine. They share no files.
    client = Client(arguments.scheduler) if arguments.scheduler else Client(dashboard_address=None)
    with client, client.get_executor(pure=False) as executor:
        report = build(
            catalog.instances,
            [arguments.target],
            arguments.out,
            functors=catalog.functors,
            plugins=catalog.plugins,
            executor=executor,
        )
    for outcome in report.having("failed"):
        print(outcome.reason, file=sys.stderr)
    print(f"{len(report.having('built'))} built, {len(report.having('up to date'))} up to date")
    return 1 if report.having("failed") else 0


if __name__ == "__main__":
    sys.exit(main())
