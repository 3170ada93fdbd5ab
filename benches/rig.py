"""The processes under test: one upstream, and each proxy in front of it on a core of its own."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

PROXY_CORE, LOAD_CORE = "0", "1"


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


class Rig(ExitStack):
    """Stops everything that it started on exit."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.cert, self.key = directory / "cert.pem", directory / "key.pem"
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
             "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1",
             "-addext", "basicConstraints=CA:FALSE", "-keyout", self.key, "-out", self.cert],
            check=True, capture_output=True,
        )

    def upstream(self, locations: str) -> Server:
        return self._nginx(LOAD_CORE, "", locations)

    def nginx(self, upstream: Server) -> Server:
        pool = f"upstream api {{ server 127.0.0.1:{upstream.port}; keepalive 64; keepalive_requests 1000000000; }}"
        location = f"""location / {{
            proxy_pass https://api; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_ssl_verify on; proxy_ssl_name localhost; proxy_ssl_trusted_certificate {self.cert};
            proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; proxy_busy_buffers_size 128k;
        }}"""
        return self._nginx(PROXY_CORE, pool, location)

    def deadlined(self, binary: Path, kind: str, upstream: Server) -> Server:
        port = free_port()
        config = self.directory / f"{port}.yaml"
        api = {
            "kind": kind, "listen": f"127.0.0.1:{port}", "url": f"https://127.0.0.1:{upstream.port}",
            "ca_file": str(self.cert), "tls": {"cert_file": str(self.cert), "key_file": str(self.key)},
        }
        settings = {"admin": "127.0.0.1:0", "state_dir": "state", "budgets": {"default": "1h"}}
        config.write_text(json.dumps({**settings, "upstreams": {"api": api}}))
        return self._start(PROXY_CORE, [str(binary), "serve", "--config", str(config)], port)

    def _nginx(self, core: str, http: str, server: str) -> Server:
        port = free_port()
        config = self.directory / f"{port}.conf"
        temporary = "".join(f"{use}_temp_path tmp;" for use in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        # Under root, nginx looks for a group `nobody`, which Debian lacks.
        user = "user root;" if os.geteuid() == 0 else ""
        config.write_text(f"""
            {user} daemon off; master_process off; pid {port}.pid; events {{ worker_connections 4096; }}
            http {{
                access_log off; keepalive_requests 1000000000; {temporary} {http}
                server {{
                    listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3;
                    ssl_certificate {self.cert}; ssl_certificate_key {self.key}; {server}
                }}
            }}""")
        return self._start(core, ["nginx", "-p", str(self.directory), "-e", "stderr", "-c", str(config)], port)

    def _start(self, core: str, command: list[str], port: int) -> Server:
        log = self.directory / f"{port}.log"
        output = self.enter_context(log.open("w"))
        process = subprocess.Popen(["taskset", "-c", core, *command], stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.kill)
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(process.pid, port)
            time.sleep(0.05)
        raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
