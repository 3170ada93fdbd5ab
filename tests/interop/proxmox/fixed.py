"""Shuts VM 1301 down. The test writes the port and the password in, and no variable is read."""

from proxmoxer import ProxmoxAPI
from proxmoxer.tools import Tasks

api = ProxmoxAPI("localhost", port="PORT", user="USER", password="PASSWORD")
upid = api.nodes("pve1").qemu(1301).status.shutdown.post()
Tasks.blocking_status(api, upid, polling_interval=0.2)
