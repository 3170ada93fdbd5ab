"""Runs each argument, such as `status/shutdown?forceStop=1`, as a task on VM 1301."""

import os
import sys
from urllib.parse import parse_qsl

from proxmoxer import ProxmoxAPI
from proxmoxer.tools import Tasks

api = ProxmoxAPI(
    os.environ["PROXMOX_HOST"],
    port=os.environ["PROXMOX_PORT"],
    verify_ssl=os.environ["PROXMOX_CA_PATH"],
    user=os.environ["PROXMOX_USER"],
    password=os.environ["PROXMOX_PASSWORD"],
    timeout=int(os.environ.get("REQUEST_TIMEOUT", 5)),  # proxmoxer's default
)
interval = float(os.environ.get("POLL_INTERVAL", 0.2))

for step in sys.argv[1:]:
    path, _, query = step.partition("?")
    upid = api.nodes("pve1").qemu(1301)(path).post(**dict(parse_qsl(query)))
    result = Tasks.blocking_status(api, upid, polling_interval=interval)["exitstatus"]
    print(f"{path}: {result}", flush=True)
    if result != "OK":
        sys.exit(1)
