"""What an installation needs around it: PostgreSQL, S3, git and a registry, where pods can reach them."""

import os
import select
import socket
import socketserver
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.cluster.servers import S3, Databases, GitServer
from tests.pods.node import ADDRESS
from tests.support.pki import Pki
from tests.support.registry import running_registry
from tests.support.stack import SERVICES


class _Relay(socketserver.BaseRequestHandler):
    """The servers listen on the node's loopback. This leads the same port of the bridge there."""

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.server_address[1])) as server:
            other = {server: self.request, self.request: server}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 18):
                other[ready].sendall(data)


class _RelayServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


def _for_pods(address):
    """Takes `127.0.0.1:PORT`, perhaps as the end of a URL."""
    server = _RelayServer((ADDRESS, int(address.rpartition(":")[2])), _Relay)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return address.replace("127.0.0.1", ADDRESS)


class Backing(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.pki = Pki(folder / "pki")
        self._certificate = self.pki.new_certificate("all", ["takeback", ADDRESS])
        self.s3 = S3(folder / "s3").start()
        self._s3_endpoint = _for_pods(self.s3.endpoint)
        self.git = GitServer(folder / "git")
        self.git.host = _for_pods(self.git.host)
        self.registry = self.enter_context(running_registry(certificate=self._certificate))
        self.registry.host = _for_pods(self.registry.host)

    def new_databases(self):
        """A server that offers TLS, under the private authority."""
        databases = Databases()
        self.callback(databases.destroy)
        data = databases.data_folder
        for name, setting in (("server.crt", "tls_cert_file"), ("server.key", "tls_key_file")):
            (data / name).write_text(Path(self._certificate[setting]).read_text())
            (data / name).chmod(0o600)
            os.chown(data / name, data.stat().st_uid, data.stat().st_gid)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")
        databases.stop()
        databases.start()
        _for_pods(f"127.0.0.1:{databases.port}")
        return databases

    def values(self, name, databases, url_options=""):
        """Those that every release of the chart takes."""
        files = {
            "tls.crt": self._certificate["tls_cert_file"],
            "tls.key": self._certificate["tls_key_file"],
            "ca.crt": self.pki.ca_file,
        }
        urls = {service: databases.url_of(service).replace("127.0.0.1", ADDRESS) + url_options for service in SERVICES}
        return {
            "content": {"url": f"s3://{S3.BUCKET}/{name}", "endpoint": self._s3_endpoint},
            "sandbox": {"allowedHosts": [self.git.host]},
            "secrets": {
                "databases": {"data": urls},
                "tls": {"data": {key: Path(file).read_text() for key, file in files.items()}},
                "s3": {"data": {"access-key-id": S3.KEY, "secret-access-key": S3.SECRET}},
            },
        }
