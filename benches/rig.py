"""The processes under test: an upstream, and each proxy in front of it on a core of its own."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

PROXY_CORE, LOAD_CORE = "0", "1"
PEERS = ["nginx", "HAProxy", "Traefik"]


class Tunnel(Enum):
    """What deadlined does with a CONNECT. The peers take none, so they do the same work without it."""

    OPENED = auto()
    PASSED = auto()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    # The upstream's port, if clients ask for it with CONNECT.
    tunnel_to: int | None = None

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def kibibytes(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0])

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Rig(ExitStack):
    """Stops everything that it started on exit."""

    def __init__(self, directory: Path, binary: Path) -> None:
        super().__init__()
        self.directory, self.binary = directory, binary
        self.cert, self.key = directory / "cert.pem", directory / "key.pem"
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
             "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1",
             "-addext", "basicConstraints=CA:FALSE", "-keyout", self.key, "-out", self.cert],
            check=True, capture_output=True,
        )
        self.roots = shutil.copy(self.cert, directory / "roots.pem")
        self.tls = ssl.create_default_context(cafile=self.roots)

    def canned_upstream(self, locations: str) -> Server:
        return self._nginx(LOAD_CORE, "", locations)

    def streaming_upstream(self) -> Server:
        port, script = free_port(), Path(__file__).with_name("streams.py")
        return self._start(LOAD_CORE, [sys.executable, str(script), str(port), str(self.cert), str(self.key)], port)

    def proxies(self, kind: str, upstream: Server, tunnel: Tunnel | None = None) -> list[Server]:
        """deadlined, and then the `PEERS`."""
        peers = [self.nginx, self.haproxy, self.traefik]
        return [self.deadlined(kind, upstream, tunnel), *(start(upstream, tunnel) for start in peers)]

    def deadlined(self, kind: str, upstream: Server, tunnel: Tunnel | None = None) -> Server:
        port = free_port()
        api = {
            "kind": kind, "listen": f"127.0.0.1:{port}", "url": f"https://127.0.0.1:{upstream.port}",
            "ca_file": str(self.cert), "tls": {"cert_file": str(self.cert), "key_file": str(self.key)},
        }
        settings = {"admin": f"127.0.0.1:{free_port()}", "state_dir": f"{port}.state", "budgets": {"default": "1h"}}
        if tunnel:
            settings["connect"], api["listen"] = api["listen"], f"127.0.0.1:{free_port()}"
            api["tunnel"] = "open" if tunnel == Tunnel.OPENED else "pass"
            del api["tls"]
        self.config(port).write_text(json.dumps({**settings, "upstreams": {"api": api}}))
        server = self.start_again(port)
        if tunnel == Tunnel.OPENED:
            with self.roots.open("a") as roots:
                roots.write((self.directory / f"{port}.state/ca.pem").read_text())
            self.tls.load_verify_locations(self.roots)
        return Server(server.process, port, upstream.port if tunnel else None)

    def config(self, port: int) -> Path:
        return self.directory / f"{port}.yaml"

    def start_again(self, port: int) -> Server:
        return self._start(PROXY_CORE, [str(self.binary), "serve", "--config", str(self.config(port))], port)

    def nginx(self, upstream: Server, tunnel: Tunnel | None = None) -> Server:
        if tunnel == Tunnel.PASSED:
            port, module = free_port(), Path(shutil.which("nginx") or "").parents[1] / "lib/nginx/modules/ngx_stream_module.so"
            relay = f"listen 127.0.0.1:{port}; proxy_pass 127.0.0.1:{upstream.port}; proxy_buffer_size 64k;"
            return self._start_nginx(PROXY_CORE, port, f"load_module {module};", f"stream {{ server {{ {relay} }} }}")
        pool = f"upstream api {{ server 127.0.0.1:{upstream.port}; keepalive 64; keepalive_requests 1000000000; }}"
        location = f"""http2 on; client_max_body_size 0; location / {{
            proxy_pass https://api; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_ssl_verify on; proxy_ssl_name localhost; proxy_ssl_trusted_certificate {self.cert};
            proxy_buffering off; proxy_request_buffering off; proxy_read_timeout 1h;
            proxy_buffer_size 64k; proxy_buffers 4 64k; proxy_busy_buffers_size 128k; client_body_buffer_size 64k;
        }}"""
        return self._nginx(PROXY_CORE, pool, location)

    def haproxy(self, upstream: Server, tunnel: Tunnel | None = None) -> Server:
        port, both = free_port(), self.directory / "both.pem"
        both.write_text(self.cert.read_text() + self.key.read_text())
        mode, front, back = "http\nhttp-reuse always", f"ssl crt {both} alpn h2,http/1.1", f"ssl ca-file {self.cert} verifyhost localhost"
        if tunnel == Tunnel.PASSED:
            mode, front, back = "tcp", "", ""
        self.config(port).write_text(f"""
            global
                nbthread 1
                maxconn 6000
            defaults
                mode {mode}
                timeout connect 10s
                timeout client 1h
                timeout server 1h
            listen api
                bind 127.0.0.1:{port} {front}
                server api 127.0.0.1:{upstream.port} {back}
        \n""")
        return self._start(PROXY_CORE, ["haproxy", "-db", "-f", str(self.config(port))], port)

    def traefik(self, upstream: Server, tunnel: Tunnel | None = None) -> Server:
        port = free_port()
        service = {"servers": [{"url": f"https://127.0.0.1:{upstream.port}"}], "serversTransport": "api"}
        relay = {"tcp": {
            "routers": {"api": {"rule": "HostSNI(`*`)", "service": "api"}},
            "services": {"api": {"loadBalancer": {"servers": [{"address": f"127.0.0.1:{upstream.port}"}]}}},
        }}
        self.config(port).write_text(json.dumps(relay if tunnel == Tunnel.PASSED else {
            "tls": {"stores": {"default": {"defaultCertificate": {"certFile": str(self.cert), "keyFile": str(self.key)}}}},
            "http": {
                "routers": {"api": {"rule": "PathPrefix(`/`)", "service": "api", "tls": {}}},
                "services": {"api": {"loadBalancer": service}},
                "serversTransports": {"api": {"rootCAs": [str(self.cert)], "maxIdleConnsPerHost": 64}},
            },
        }))
        flags = [
            f"--entrypoints.api.address=127.0.0.1:{port}", f"--providers.file.filename={self.config(port)}",
            "--global.checknewversion=false", "--global.sendanonymoususage=false",
        ]
        server = self._start(PROXY_CORE, ["traefik", *flags], port)
        # It listens before it has read its routes.
        time.sleep(1.5)
        return server

    def _nginx(self, core: str, http: str, server: str) -> Server:
        port = free_port()
        temporary = "".join(f"{use}_temp_path tmp;" for use in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        return self._start_nginx(core, port, "", f"""
            http {{
                access_log off; keepalive_requests 1000000000; {temporary} {http}
                server {{
                    listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3;
                    ssl_certificate {self.cert}; ssl_certificate_key {self.key}; {server}
                }}
            }}""")

    def _start_nginx(self, core: str, port: int, modules: str, block: str) -> Server:
        # Under root, nginx looks for a group `nobody`, which Debian lacks.
        user = "user root;" if os.geteuid() == 0 else ""
        main = f"daemon off; master_process off; pid {port}.pid; events {{ worker_connections 12000; }}"
        self.config(port).write_text(f"{modules} {user} {main} {block}")
        return self._start(core, ["nginx", "-p", str(self.directory), "-e", "stderr", "-c", str(self.config(port))], port)

    def _start(self, core: str, command: list[str], port: int) -> Server:
        log = self.directory / f"{port}.log"
        output = self.enter_context(log.open("a"))
        server = Server(subprocess.Popen(["taskset", "-c", core, *command], stdout=output, stderr=output), port)
        self.callback(server.stop)
        for _ in range(2000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return server
            time.sleep(0.01)
        raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
