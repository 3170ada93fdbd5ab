"""Requests that are held open: the memory that they take, and how punctually they are cut."""

import re
import select
import socket
import ssl
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime
from http.client import HTTPSConnection

from cases import DEPLOYMENTS, GOVMOMI, KUBE, WAIT
from rig import PEERS, Rig, Server

HELD, EXPIRING = 2000, 5000


def watch(rig: Rig, proxy: Server, number: int, seconds: float) -> tuple[ssl.SSLSocket, bytes]:
    """Opens a watch in an operation of its own, and reads up to its first event."""
    tcp = socket.create_connection(("127.0.0.1", proxy.port))
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    tls = rig.tls.wrap_socket(tcp, server_hostname="127.0.0.1")
    headers = {**KUBE, "Host": "localhost", "X-Operation-Id": f"job-{number}", "X-Operation-Timeout": f"{seconds * 1000:.0f}ms"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    tls.sendall(f"GET {DEPLOYMENTS}?watch=1 HTTP/1.1\r\n{lines}\r\n".encode())
    received = b""
    while not received.endswith(b"}\n\r\n"):
        received += tls.recv(65536)
        if not received.startswith(b"HTTP/1.1 200"):
            raise SystemExit(f"a watch was refused: {received!r}")
    return tls, received


def hold_watches(rig: Rig, proxy: Server, held: ExitStack) -> None:
    for number in range(HELD):
        held.enter_context(watch(rig, proxy, number, 600)[0])


def hold_http2_watches(rig: Rig, proxy: Server, held: ExitStack) -> None:
    """As Go's clients do: many on one connection, here all in one operation."""
    headers = [part for name, value in {**KUBE, "X-Operation-Id": "job"}.items() for part in ("-H", f"{name}: {value}")]
    pace = [f"-n{HELD}", f"-c{HELD // 20}", "-m20", "-r1", "--rate-period=100ms"]
    client = subprocess.Popen(["h2load", *pace, *headers, f"https://127.0.0.1:{proxy.port}{DEPLOYMENTS}?watch=1"], stdout=subprocess.DEVNULL)
    held.enter_context(client)
    held.callback(client.kill)


def hold_long_polls(rig: Rig, proxy: Server, held: ExitStack) -> None:
    for number in range(HELD):
        connection = held.enter_context(closing(HTTPSConnection("127.0.0.1", proxy.port, context=rig.tls)))
        connection.request("POST", "/sdk", WAIT.encode(), {**GOVMOMI, "X-Operation-Id": f"job-{number}"})
        # Nothing comes back to pace them by, and handshakes that pile up would be counted.
        time.sleep(0.003)


def memory(rig: Rig) -> None:
    def row(name: str, unit: str, values: list[float]) -> None:
        print(f"| {name} | {' | '.join(f'{value:.1f} {unit}' for value in values)} | {values[0] / min(values[1:]):.2f} |", flush=True)

    print(f"| Resident memory | deadlined | {' | '.join(PEERS)} | To the best |\n{'|---' * 6}|")
    idle = rig.proxies("kubernetes", rig.streaming_upstream())
    for proxy in idle:
        watch(rig, proxy, 0, 600)[0].close()
    row("Idle", "MiB", [proxy.kibibytes() / 1024 for proxy in idle])
    row("Idle, without the pages of program files", "MiB", [proxy.kibibytes("RssAnon") / 1024 for proxy in idle])
    for name, kind, hold in [
        ("watch", "kubernetes", hold_watches),
        ("watch, HTTP/2", "kubernetes", hold_http2_watches),
        ("long poll", "vsphere", hold_long_polls),
    ]:
        upstream = rig.streaming_upstream()
        row(f"Each held {name}", "KiB", [memory_for_each(rig, proxy, upstream, hold) for proxy in rig.proxies(kind, upstream)])


def memory_for_each(rig: Rig, proxy: Server, upstream: Server, hold: Callable[[Rig, Server, ExitStack], None]) -> float:
    def until_upstream_holds(count: range) -> None:
        give_up = time.monotonic() + 60
        while upstream.descriptors() not in count:
            if time.monotonic() > give_up:
                raise SystemExit(f"the upstream has {upstream.descriptors()} descriptors, and not {count}")
            time.sleep(0.1)

    until_upstream_holds(range(20))
    before = proxy.kibibytes("RssAnon")
    with ExitStack() as held:
        hold(rig, proxy, held)
        until_upstream_holds(range(HELD, 2 * HELD))
        time.sleep(1)
        each = (proxy.kibibytes("RssAnon") - before) / HELD
        proxy.stop()
    return each


def punctuality(rig: Rig) -> None:
    upstream = rig.streaming_upstream()
    proxy = rig.deadlined("kubernetes", upstream)
    first, waiting, events = time.time() + 40, {}, select.epoll()
    for number in range(EXPIRING):
        tls, head = watch(rig, proxy, number, first + number / EXPIRING - time.time())
        deadline = re.search(rb"X-Operation-Deadline: (\S+)", head)
        if not deadline:
            raise SystemExit("a watch has no deadline")
        waiting[tls.fileno()] = (tls, datetime.fromisoformat(deadline[1].decode()).timestamp())
        events.register(tls, select.EPOLLIN | select.EPOLLONESHOT)
    # It shares this core, and would spend it on the connections that the cuts close.
    upstream.pause()
    late: list[float] = []
    while len(late) < EXPIRING:
        ready, now = events.poll(60), time.time()
        if not ready:
            raise SystemExit("some watches were never cut")
        late += [(now - waiting[descriptor][1]) * 1000 for descriptor, _ in ready]
    if not all(b"deadlined: " in tls.recv(65536) for tls, _ in waiting.values()):
        raise SystemExit("some watches ended without the message")
    late.sort()
    print(
        f"{EXPIRING:,} held watches that expire within one second: {sum(ms < 0 for ms in late)} cut early; late by "
        f"{late[EXPIRING // 2]:.1f} ms at the median, {late[EXPIRING * 99 // 100]:.1f} ms at the 99th percentile "
        f"and {late[-1]:.1f} ms at most."
    )
    proxy.stop()
    upstream.stop()
