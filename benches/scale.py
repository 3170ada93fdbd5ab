"""What changes as the table of live operations grows."""

import json
import signal
import subprocess
import time
from collections.abc import Callable
from http.client import HTTPSConnection
from statistics import median
from urllib.request import ProxyHandler, build_opener

from cases import BPG, CASES, locations
from cpu import check_tracking, seconds_each, spell
from rig import Rig, Server


def table(rig: Rig, rounds: int) -> None:
    upstream, poll = rig.canned_upstream(locations(rig.directory)), CASES[0]
    ours, *peers = rig.proxies("proxmox", upstream)
    config = rig.config(ours.port)
    admin = json.loads(config.read_text())["admin"]

    def metrics() -> str:
        return str(build_opener(ProxyHandler({})).open(f"http://{admin}/metrics").read().decode())

    def reload() -> None:
        applied = [line for line in metrics().splitlines() if "reloads_total{" in line]
        ours.process.send_signal(signal.SIGHUP)
        while applied == [line for line in metrics().splitlines() if "reloads_total{" in line]:
            time.sleep(0.005)

    def restart() -> None:
        nonlocal ours
        ours.stop()
        ours = rig.start_again(ours.port)
        metrics()

    def ops() -> None:
        subprocess.run([rig.binary, "ops", "--config", config], check=True, capture_output=True)

    print(f"| Live operations | Memory for each | CPU for a poll | To the best peer | `ops` | `/metrics` | Reload | Restart |\n{'|---' * 8}|")
    check_tracking(rig, ours, poll)
    empty, opened = ours.kibibytes(), 0
    for count in [10_000, 100_000]:
        open_operations(rig, ours, range(opened, count))
        opened, each = count, (ours.kibibytes() - empty) / count
        times = [[seconds_each(rig, proxy, poll) for proxy in (ours, *peers[:2])] for _ in range(rounds)]
        ratio = max(median(row[0] / row[peer] for row in times) for peer in (1, 2))
        waits = " | ".join(f"{timed(action) * 1000:.0f} ms" for action in (ops, metrics, reload, restart))
        time.sleep(0.5)
        if f"deadlined_live_operations {count + 1}\n" not in metrics():
            raise SystemExit("the restart lost operations")
        print(f"| {count:,} | {each:.2f} KiB | {spell(median(row[0] for row in times))} | {ratio:.2f} | {waits} |", flush=True)


def open_operations(rig: Rig, proxy: Server, guests: range) -> None:
    connection = HTTPSConnection("127.0.0.1", proxy.port, context=rig.tls)
    for guest in guests:
        connection.request("POST", f"/api2/json/nodes/pve1/qemu/{10_000 + guest}/status/start", headers=BPG)
        connection.getresponse().read()
    connection.close()
    time.sleep(1)


def timed(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start
