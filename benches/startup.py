"""Prints the time that `deadlined run` adds to a command, start-up and clean-up together."""

import argparse
import http.server
import json
import os
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

LIMIT_MS = 50


@dataclass(frozen=True)
class Case:
    name: str
    variables: dict[str, str]
    command: list[str]


class Version(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_certificate(home: Path) -> tuple[Path, Path]:
    cert, key = home / "cert.pem", home / "key.pem"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bench", "-days", "1"]
        + ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        + ["-keyout", str(key), "-out", str(cert)],
        check=True,
        capture_output=True,
    )
    return cert, key


def start_upstream(cert: Path, key: Path) -> str:
    """Returns its host and port."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Version)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    context.num_tickets = 0
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"


def cases(home: Path) -> list[Case]:
    cert, key = make_certificate(home)
    address = start_upstream(cert, key)
    url = f"https://{address}"
    kubeconfig = home / "kubeconfig"
    user = {"client-certificate": str(cert), "client-key": str(key)}
    kubeconfig.write_text(json.dumps({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": str(cert)}}],
        "users": [{"name": "c", "user": user}],
    }))
    proxmox = {"PROXMOX_VE_ENDPOINT": url}
    cluster = {"KUBECONFIG": str(kubeconfig), "KUBE_CONFIG_PATH": str(kubeconfig)}
    # A request makes `run` connect, drain and write its history.
    request = ["sh", "-c", 'exec curl -fsSk "$PROXMOX_VE_ENDPOINT/api2/json/version"']
    return [
        Case("Proxmox, with the system's roots", proxmox, ["true"]),
        Case("a client-certificate kubeconfig", cluster, ["true"]),
        Case("Proxmox, vSphere and Kubernetes", proxmox | cluster | {"VSPHERE_SERVER": address}, ["true"]),
        Case("Proxmox, and one request", proxmox | {"PROXMOX_VE_INSECURE": "true"}, request),
    ]


def milliseconds(command: list[str], variables: dict[str, str]) -> float:
    start = time.perf_counter()
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    elapsed = (time.perf_counter() - start) * 1000
    if ended.returncode != 0 or "left as it is" in ended.stderr:
        raise SystemExit(f"{command} failed:\n{ended.stderr}")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    run = [str(arguments.binary.resolve()), "run", "--budget", "10m", "--total", "50m", "--"]
    slowest = 0.0
    print("| Upstreams | Added, median | 95th percentile |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        for case in cases(Path(home)):
            variables = {"PATH": os.environ["PATH"], "HOME": home} | case.variables
            # In pairs, so that a change in the machine's load falls on both.
            added = [
                milliseconds(run + case.command, variables) - milliseconds(case.command, variables)
                for _ in range(arguments.rounds)
            ]
            print(f"| {case.name} | {median(added):.1f} ms | {quantiles(added, n=20)[-1]:.1f} ms |")
            slowest = max(slowest, median(added))
    if slowest >= LIMIT_MS:
        raise SystemExit(f"a median is over {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
