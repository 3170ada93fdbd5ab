"""The traffic that is timed, and the upstream's canned answers to it."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from rig import Tunnel

EVENTS = 10_000


class Load(Enum):
    """How a case's requests are sent."""

    KEEP_ALIVE = auto()
    # As above, from curl: wrk cannot send a CONNECT.
    CURL = auto()
    HTTP2 = auto()
    NEW_CONNECTION = auto()
    DOWNLOAD = auto()
    UPLOAD = auto()
    BUSY_WATCH = auto()


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    path: str
    headers: dict[str, str] = field(default_factory=dict)
    # A POST that opens the operation which `path` then belongs to.
    opened_by: str | None = None
    connections: int = 32
    # With a body, the request is a POST.
    body: str | None = None
    opening_body: str | None = None
    load: Load = Load.KEEP_ALIVE
    tunnel: Tunnel | None = None


UPID = "UPID:pve1:0000C530:001C9F2A:6A1B2C3D:qmshutdown:1301:ci@pve!terraform:"
POLL = f"/api2/json/nodes/pve1/tasks/{UPID.replace('!', '%21')}/status"
SHUTDOWN = "/api2/json/nodes/pve1/qemu/1301/status/shutdown"
BPG = {
    "Authorization": "PVEAPIToken=ci@pve!terraform=3f1c7a52-6a0e-4b7d-9c55-0d2e8b41a7f9",
    "User-Agent": "Go-http-client/1.1",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
}

GOVMOMI = {
    "Cookie": "vmware_soap_session=5c1d0b7e9a3f4e62b8d7c4a1f0e9d8c7b6a59483",
    "User-Agent": "Go-http-client/1.1",
    "Content-Type": 'text/xml; charset="utf-8"',
    "SOAPAction": "urn:vim25/8.0.3.0",
    "Accept-Encoding": "gzip",
}


def soap(name: str, content: str) -> str:
    return (
        '<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/"'
        ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><soapenv:Body>'
        f'<{name} xmlns="urn:vim25">{content}</{name}></soapenv:Body></soapenv:Envelope>'
    )


POWER_OFF = soap("PowerOffVM_Task", '<_this type="VirtualMachine">vm-57</_this>')
FETCH = soap("Fetch", '<_this type="Task">task-81</_this><prop>info</prop>')
WAIT = soap("WaitForUpdatesEx", '<_this type="PropertyCollector">propertyCollector</_this><version>1</version>')
RETRIEVE = soap(
    "RetrieveProperties",
    '<_this type="PropertyCollector">propertyCollector</_this><specSet><propSet><type>VirtualMachine</type>'
    '<pathSet>config</pathSet></propSet><objectSet><obj type="VirtualMachine">vm-57</obj></objectSet></specSet>',
)

KUBE = {"Authorization": "Bearer 5c1d0b7e9a3f4e62b8d7c4a1f0e9d8c7", "User-Agent": "HashiCorp/1.0 Terraform/1.15.5"}
DEPLOYMENTS = "/apis/apps/v1/namespaces/prod/deployments"

CASES = [
    Case("Proxmox: tracked task poll", "proxmox", POLL, BPG, SHUTDOWN),
    Case("Proxmox: the same, in a named operation", "proxmox", POLL, {**BPG, "X-Operation-Id": "deploy"}, SHUTDOWN),
    Case("Proxmox: small read", "proxmox", "/api2/json/version", BPG),
    Case("Proxmox: read of 2,000 guests", "proxmox", "/api2/json/cluster/resources", BPG, connections=4),
    Case("Proxmox: new connection for one poll", "proxmox", POLL, BPG, SHUTDOWN, load=Load.NEW_CONNECTION),
    Case("Proxmox: upload of 1 GiB", "proxmox", "/api2/json/nodes/pve1/storage/local/upload", BPG, load=Load.UPLOAD),
    Case("Kubernetes: tracked poll", "kubernetes", f"{DEPLOYMENTS}/web-0", KUBE, DEPLOYMENTS),
    Case("Kubernetes: small read", "kubernetes", f"{DEPLOYMENTS}/web-0", KUBE),
    Case("Kubernetes: small read, HTTP/2", "kubernetes", f"{DEPLOYMENTS}/web-0", KUBE, load=Load.HTTP2),
    Case("Kubernetes: list of 5,000", "kubernetes", "/apis/apps/v1/deployments", KUBE, connections=4),
    Case("Kubernetes: event of a busy watch", "kubernetes", f"{DEPLOYMENTS}?watch=1&busy", KUBE, load=Load.BUSY_WATCH),
    Case("vSphere: download of 1 GiB", "vsphere", "/folder/disk.vmdk", GOVMOMI, load=Load.DOWNLOAD),
    # Every SOAP call goes to /sdk. The query tells the canned upstream which one it is.
    Case("vSphere: tracked task poll", "vsphere", "/sdk?task", GOVMOMI, "/sdk?start", body=FETCH, opening_body=POWER_OFF),
    Case("vSphere: small property read", "vsphere", "/sdk?small", GOVMOMI, body=RETRIEVE),
    Case("vSphere: property read of 5 MB", "vsphere", "/sdk?large", GOVMOMI, connections=4, body=RETRIEVE),
    Case("CONNECT, opened: tracked task poll", "proxmox", POLL, BPG, SHUTDOWN, load=Load.CURL, tunnel=Tunnel.OPENED),
    Case("CONNECT, passed: small read", "proxmox", "/api2/json/version", BPG, load=Load.CURL, tunnel=Tunnel.PASSED),
    Case("CONNECT, passed: download of 1 GiB", "vsphere", "/folder/disk.vmdk", load=Load.DOWNLOAD, tunnel=Tunnel.PASSED),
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
        location ~ ^/api2/json/nodes/pve1/qemu/(\\d+)/status/start$ {{
            return 200 '{compact({"data": "UPID:pve1:0000C530:001C9F2A:6A1B2C3D:qmstart:$1:ci@pve!terraform:"})}';
        }}
        location = /api2/json/version {{ return 200 '{compact({"data": {"version": "9.2.11"}})}'; }}
        location = /api2/json/cluster/resources {{ alias {directory}/guests.json; }}
    """ + kubernetes_locations(directory) + vsphere_locations(directory)


def deployment(number: int) -> dict[str, object]:
    labels = {"app": f"web-{number}", "team": "shop"}
    container = {"name": "web", "image": "web:1.27", "ports": [{"containerPort": 80, "protocol": "TCP"}],
                 "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}}, "imagePullPolicy": "IfNotPresent"}
    condition = {"type": "Available", "status": "False", "lastUpdateTime": "2027-01-02T16:58:04Z",
                 "reason": "MinimumReplicasUnavailable", "message": "Deployment does not have minimum availability."}
    return {
        "kind": "Deployment", "apiVersion": "apps/v1",
        "metadata": {"name": f"web-{number}", "namespace": "prod", "uid": "3f1c7a52-6a0e-4b7d-9c55-0d2e8b41a7f9",
                     "resourceVersion": str(4711 + number), "generation": 1, "labels": labels},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels},
                 "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
        "status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "conditions": [condition]},
    }


def kubernetes_locations(directory: Path) -> str:
    (directory / "list.json").write_text(compact({"kind": "DeploymentList", "items": list(map(deployment, range(5000)))}))
    return f"""
        location = {DEPLOYMENTS} {{ return 201 '{compact(deployment(0))}'; }}
        location = {DEPLOYMENTS}/web-0 {{ return 200 '{compact(deployment(0))}'; }}
        location = /apis/apps/v1/deployments {{ alias {directory}/list.json; }}
    """


def vsphere_locations(directory: Path) -> str:
    info = (
        '<returnval xsi:type="TaskInfo"><key>task-81</key><task type="Task">task-81</task><name>PowerOffVM_Task</name>'
        '<descriptionId>VirtualMachine.powerOff</descriptionId><entity type="VirtualMachine">vm-57</entity>'
        "<entityName>web</entityName><state>running</state><cancelled>false</cancelled><cancelable>true</cancelable>"
        '<progress>40</progress><reason xsi:type="TaskReasonUser"><userName>ci</userName></reason>'
        "<queueTime>2027-01-02T16:58:04.093351Z</queueTime><startTime>2027-01-02T16:58:04.093372Z</startTime>"
        "<eventChainId>4711</eventChainId></returnval>"
    )
    vm = (
        '<returnval><obj type="VirtualMachine">vm-57</obj><propSet><name>config</name>'
        '<val xsi:type="VirtualMachineConfigInfo"><name>web</name><guestId>otherGuest</guestId></val></propSet></returnval>'
    )
    with (directory / "disk").open("wb") as disk:
        disk.truncate(1 << 30)
    (directory / "large.xml").write_text(soap("RetrievePropertiesResponse", vm * (5_000_000 // len(vm))))
    return f"""
        location = /sdk {{
            default_type text/xml;
            if ($args = start) {{ return 200 '{soap("PowerOffVM_TaskResponse", '<returnval type="Task">task-81</returnval>')}'; }}
            if ($args = task) {{ return 200 '{soap("FetchResponse", info)}'; }}
            if ($args = small) {{ return 200 '{soap("RetrievePropertiesResponse", vm)}'; }}
            # nginx serves a file only to a GET, which an error page is.
            error_page 418 =200 /large.xml;
            return 418;
        }}
        location = /folder/disk.vmdk {{ alias {directory}/disk; }}
        location = /large.xml {{ default_type text/xml; alias {directory}/large.xml; }}
    """


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
