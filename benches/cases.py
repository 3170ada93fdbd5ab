"""The traffic that is timed, and the upstream's canned answers to it."""

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    path: str
    headers: dict[str, str] = field(default_factory=dict)
    # A POST that opens the operation which `path` then belongs to.
    opened_by: str | None = None
    connections: int = 32


UPID = "UPID:pve1:0000C530:001C9F2A:6A1B2C3D:qmshutdown:1301:ci@pve!terraform:"
POLL = f"/api2/json/nodes/pve1/tasks/{UPID.replace('!', '%21')}/status"
SHUTDOWN = "/api2/json/nodes/pve1/qemu/1301/status/shutdown"
BPG = {
    "Authorization": "PVEAPIToken=ci@pve!terraform=3f1c7a52-6a0e-4b7d-9c55-0d2e8b41a7f9",
    "User-Agent": "Go-http-client/1.1",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
}

CASES = [
    Case("Proxmox: tracked task poll", "proxmox", POLL, BPG, SHUTDOWN),
    Case("Proxmox: the same, in a named operation", "proxmox", POLL, {**BPG, "X-Operation-Id": "deploy"}, SHUTDOWN),
    Case("Proxmox: small read", "proxmox", "/api2/json/version", BPG),
    Case("Proxmox: read of 2,000 guests", "proxmox", "/api2/json/cluster/resources", BPG, connections=4),
]


def locations(directory: Path) -> str:
    """The upstream's nginx config."""
    task = {
        "upid": UPID, "node": "pve1", "pid": 50480, "pstart": 1875754, "starttime": 1780165693,
        "type": "qmshutdown", "id": "1301", "user": "ci@pve", "tokenid": "terraform", "status": "running",
    }
    guests = [{"id": f"qemu/{n}", "name": f"guest-{n}", "node": "pve1", "status": "running", "uptime": n * 977,
               "maxmem": 1 << 32, "mem": n << 18, "cpu": n / 7e4} for n in range(2000)]
    (directory / "guests.json").write_text(compact({"data": guests}))
    return f"""
        default_type application/json;
        add_header Cache-Control max-age=0; add_header Pragma no-cache;
        location = {SHUTDOWN} {{ return 200 '{compact({"data": UPID})}'; }}
        location /api2/json/nodes/pve1/tasks/ {{ return 200 '{compact({"data": task})}'; }}
        location = /api2/json/version {{ return 200 '{compact({"data": {"version": "9.2.11"}})}'; }}
        location = /api2/json/cluster/resources {{ alias {directory}/guests.json; }}
    """


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
