"""Watches that are held open: the memory that they take, and how punctually they are cut."""

import re
import select
import socket
import ssl
import time
from datetime import datetime

from cases import DEPLOYMENTS, KUBE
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


def memory(rig: Rig) -> None:
    idle, each = [], []
    for proxy in rig.proxies("kubernetes", rig.streaming_upstream()):
        watch(rig, proxy, HELD, 600)[0].close()
        before = proxy.kibibytes()
        watches = [watch(rig, proxy, number, 600)[0] for number in range(HELD)]
        idle.append(before / 1024)
        each.append((proxy.kibibytes() - before) / HELD)
        proxy.stop()
        for tls in watches:
            tls.close()
    print(f"| Resident memory | deadlined | {' | '.join(PEERS)} | To the best |\n{'|---' * 6}|")
    for name, unit, values in [("Idle", "MiB", idle), (f"For each of {HELD:,} held watches", "KiB", each)]:
        print(f"| {name} | {' | '.join(f'{value:.1f} {unit}' for value in values)} | {values[0] / min(values[1:]):.2f} |")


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
