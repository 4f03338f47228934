"""The figures of docs/scale.md, as Markdown tables. From the clone: `python -m benchmarks.scale [PART...]`.

It needs Mosquitto, and talks to it on loopback only. All data is synthetic.
"""

import argparse
import os
import resource

PARTS = ("fleet", "rounds", "connections", "clustering", "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="a tenth of the devices and of the weights")
    args = parser.parse_args()
    if unknown := set(args.parts).difference(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for Mosquitto to inherit

    from benchmarks import scale_clustering, scale_fleet, scale_model, scale_rounds

    shows = (
        scale_fleet.show_run,
        scale_rounds.show,
        scale_fleet.show_connections,
        scale_clustering.show,
        scale_model.show,
    )
    for part, show in zip(PARTS, shows, strict=True):
        if part in (args.parts or PARTS):
            show(10 if args.quick else 1)


if __name__ == "__main__":
    main()
