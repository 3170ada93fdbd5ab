"""Compares deadlined with nginx, HAProxy and Traefik, and prints Markdown."""

import argparse
import os
import tempfile
from pathlib import Path

import cpu
import held
import scale
from rig import LOAD_CORE, Rig

PARTS = ["cpu", "memory", "punctuality", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this; may be repeated")
    parser.add_argument("--only", default="", help="run the CPU cases whose name matches this")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    os.sched_setaffinity(0, {int(LOAD_CORE)})
    for part in arguments.part or PARTS:
        with tempfile.TemporaryDirectory() as directory, Rig(Path(directory), arguments.binary.resolve()) as rig:
            match part:
                case "cpu":
                    cpu.table(rig, arguments.only, arguments.rounds)
                case "memory":
                    held.memory(rig)
                case "punctuality":
                    held.punctuality(rig)
                case "scale":
                    scale.table(rig, arguments.rounds)
        print(flush=True)


if __name__ == "__main__":
    main()
