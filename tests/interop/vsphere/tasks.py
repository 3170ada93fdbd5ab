"""Runs each named task on one VM in one pyVmomi session, and prints how it ends."""

import os
import ssl
import sys

from pyVim.connect import Disconnect, SmartConnect
from pyVim.task import WaitForTask
from pyVmomi import vim, vmodl


def start(name: str, vm: vim.VirtualMachine) -> vim.Task:
    if name == "clone":
        return vm.Clone(vm.parent, "web", vim.vm.CloneSpec(location=vim.vm.RelocateSpec()))
    if name == "reconfigure":
        return vm.Reconfigure(vim.vm.ConfigSpec(numCPUs=2))
    return vm.PowerOff()


def main() -> None:
    service = SmartConnect(
        host=os.environ["VMWARE_HOST"],
        port=int(os.environ["VMWARE_PORT"]),
        user="user",
        pwd="pass",
        sslContext=ssl.create_default_context(),
    )
    vm = service.content.searchIndex.FindByInventoryPath("DC0/vm/DC0_H0_VM0")
    for name in sys.argv[1:]:
        try:
            print(f"{name}: {WaitForTask(start(name, vm))}")
        except vmodl.fault.SystemError as fault:
            print(f"{name}: {fault.msg}")
    Disconnect(service)


if __name__ == "__main__":
    main()
