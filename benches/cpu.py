"""The CPU time that each proxy spends on the same traffic, in interleaved rounds."""

import re
import subprocess
from http.client import HTTPResponse, HTTPSConnection
from statistics import median

from cases import CASES, EVENTS, Case, Load, locations
from rig import LOAD_CORE, PEERS, Rig, Server


def table(rig: Rig, only: str, rounds: int) -> None:
    print(f"| CPU for each | deadlined | {' | '.join(PEERS)} | To the best | Range | To nginx |\n{'|---' * 8}|")
    canned, streaming = rig.canned_upstream(locations(rig.directory)), rig.streaming_upstream()
    for case in (case for case in CASES if re.search(only, case.name)):
        proxies = rig.proxies(case.kind, streaming if case.load in (Load.UPLOAD, Load.BUSY_WATCH) else canned, case.tunnel)
        times = []
        for _ in range(min(rounds, 3) if case.load in (Load.UPLOAD, Load.DOWNLOAD) else rounds):
            check_tracking(rig, proxies[0], case)
            times.append([seconds_each(rig, proxy, case) for proxy in proxies])
        medians = [median(column) for column in zip(*times)]
        best = medians.index(min(medians[1:]), 1)
        ratios = [row[0] / row[best] for row in times]
        to_nginx = median(row[0] / row[1] for row in times)
        figures = f"{median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} | {to_nginx:.2f}"
        peak = f" (in {proxies[0].kibibytes('VmHWM') >> 10} MiB)" if case.load in (Load.UPLOAD, Load.DOWNLOAD) else ""
        print(f"| {case.name}{peak} | {' | '.join(map(spell, medians))} | {figures} |", flush=True)
        for proxy in proxies:
            proxy.stop()


def spell(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def ask(rig: Rig, proxy: Server, case: Case, path: str, body: str | None) -> HTTPResponse:
    connection = HTTPSConnection("127.0.0.1", proxy.port, context=rig.tls)
    if proxy.tunnel_to:
        connection.set_tunnel("127.0.0.1", proxy.tunnel_to)
    connection.request("GET" if body is None else "POST", path, body, case.headers)
    reply = connection.getresponse()
    reply.read()
    connection.close()
    if reply.status not in (200, 201):
        raise SystemExit(f"{case.name}: unexpected reply {reply.status}\n{reply.headers}")
    return reply


def check_tracking(rig: Rig, proxy: Server, case: Case) -> None:
    """Opens the case's operation, and makes sure that its request is tracked only if it has one."""
    if case.load in (Load.UPLOAD, Load.DOWNLOAD):
        return
    if case.opened_by:
        ask(rig, proxy, case, case.opened_by, case.opening_body or "")
    if bool(ask(rig, proxy, case, case.path, case.body).getheader("X-Operation-Deadline")) != bool(case.opened_by):
        raise SystemExit(f"{case.name}: it is not tracked as it should be")


def seconds_each(rig: Rig, proxy: Server, case: Case) -> float:
    if case.load in (Load.KEEP_ALIVE, Load.CURL):
        # A proxy may have closed its upstream connections while the others had their turns.
        send(rig, proxy, case, seconds=1)
    before = proxy.cpu_seconds()
    count = send(rig, proxy, case)
    return (proxy.cpu_seconds() - before) / count


def send(rig: Rig, proxy: Server, case: Case, seconds: int = 2) -> int:
    """One round of the case's traffic. Returns how many requests, or events, that was."""
    request = [part for name, value in case.headers.items() for part in ("-H", f"{name}: {value}")]
    request.append(f"https://127.0.0.1:{proxy.tunnel_to or proxy.port}{case.path}")
    way = ["--noproxy", "", "--proxy", f"127.0.0.1:{proxy.port}"] if proxy.tunnel_to else ["--noproxy", "*"]
    curl = ["curl", "-sSf", "--max-time", "60", "--http1.1", *way, "--cacert", str(rig.roots), "-o", "/dev/null", "-H", "Expect:", *request]
    match case.load:
        case Load.KEEP_ALIVE:
            script = rig.directory / "request.lua"
            script.write_text(f'wrk.method = "POST"\nwrk.body = [==[{case.body}]==]\n' if case.body else "")
            report = load(["wrk", "-t1", f"-c{case.connections}", f"-d{seconds}s", "-s", str(script), *request])
            done = re.search(r"([1-9]\d*) requests in", report) if not re.search("Non-2xx|Socket errors", report) else None
        case Load.CURL:
            count = seconds * 10_000
            load([*curl[:-1], f"{curl[-1]}?[1-{count}]", "--fail-early", "--no-progress-meter", "--parallel", "--parallel-max", "8"])
            return count
        case Load.HTTP2:
            report = load(["h2load", "-n20000", "-c4", "-m8", *request])
            done = re.search(r"status codes: (20000) 2xx", report) if "protocol: h2" in report else None
        case Load.NEW_CONNECTION:
            return len([ask(rig, proxy, case, case.path, case.body) for _ in range(200)])
        case Load.DOWNLOAD | Load.BUSY_WATCH:
            load(curl)
            return EVENTS if case.load == Load.BUSY_WATCH else 1
        case Load.UPLOAD:
            load([*curl, "-T", str(rig.directory / "disk")])
            return 1
    if not done:
        raise SystemExit(f"{case.name}: some requests failed\n{report}")
    return int(done[1])


def load(command: list[str]) -> str:
    return subprocess.run(["taskset", "-c", LOAD_CORE, *command], check=True, stdout=subprocess.PIPE, text=True).stdout
