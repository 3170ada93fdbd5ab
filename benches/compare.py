"""Prints the CPU time that deadlined and nginx spend per request, in interleaved rounds."""

import argparse
import re
import ssl
import subprocess
import tempfile
from http.client import HTTPSConnection
from pathlib import Path
from statistics import median

from cases import CASES, Case, locations
from rig import LOAD_CORE, Rig, Server


def check_tracking(rig: Rig, proxy: Server, case: Case) -> None:
    """Opens the case's operation, and makes sure that its request is tracked only if it has one."""
    connection = HTTPSConnection("127.0.0.1", proxy.port, context=ssl.create_default_context(cafile=rig.cert))
    if case.opened_by:
        connection.request("POST", case.opened_by, headers=case.headers)
        connection.getresponse().read()
    connection.request("GET", case.path, headers=case.headers)
    reply = connection.getresponse()
    if reply.status != 200 or bool(reply.getheader("X-Operation-Deadline")) != bool(case.opened_by):
        raise SystemExit(f"{case.name}: unexpected reply {reply.status}\n{reply.headers}")
    connection.close()


def microseconds(proxy: Server, case: Case, seconds: int) -> float:
    headers = [part for name, value in case.headers.items() for part in ("-H", f"{name}: {value}")]
    url = f"https://127.0.0.1:{proxy.port}{case.path}"
    wrk = ["taskset", "-c", LOAD_CORE, "wrk", "-t1", f"-c{case.connections}", f"-d{seconds}s", *headers, url]
    before = proxy.cpu_seconds()
    report = subprocess.run(wrk, check=True, capture_output=True, text=True).stdout
    spent = proxy.cpu_seconds() - before
    requests = re.search(r"([1-9]\d*) requests in", report)
    if not requests or "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"{case.name}: some requests failed\n{report}")
    return spent * 1e6 / int(requests[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()

    print("| Traffic | deadlined | nginx | Ratio | Range |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, Rig(Path(directory)) as rig:
        upstream = rig.upstream(locations(rig.directory))
        nginx = rig.nginx(upstream)
        for case in (case for case in CASES if arguments.only in case.name):
            ours = rig.deadlined(arguments.binary.resolve(), case.kind, upstream)
            rounds = []
            for _ in range(arguments.rounds):
                check_tracking(rig, ours, case)
                rounds.append([microseconds(proxy, case, arguments.seconds) for proxy in (ours, nginx)])
            ratios = [mine / theirs for mine, theirs in rounds]
            times = " | ".join(f"{median(column):,.1f} us" for column in zip(*rounds))
            print(f"| {case.name} | {times} | {median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
