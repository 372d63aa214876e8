"""Servers on this machine's loopback, for steps to reach through the proxy."""

import functools
import select
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

PROXY_VARIABLES = [f"{scheme}_proxy" for scheme in ("http", "https", "all", "no")]
# Listens on the address that it is given. It echoes, and once its input has ended says how much that was.
ECHO_SERVER = """
import socket, socketserver, sys

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        total = 0
        while data := self.request.recv(1 << 16):
            total += len(data)
            self.request.sendall(data)
        self.request.sendall(b"|%d" % total)

class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 256

server = Server((sys.argv[1], 8000), Echo)
print("ready", flush=True)
server.serve_forever()
"""


def forget_proxies(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


class Files(SimpleHTTPRequestHandler):
    """Serves a folder, and echoes what is posted."""

    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        self.server.seen.append((self.requestline, dict(self.headers)))

    def log_error(self, *_):
        pass

    def do_POST(self):
        body = b""
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        else:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class CompanyProxy(BaseHTTPRequestHandler):
    """Answers plain requests itself, and leads each tunnel to that port of loopback, but for port 1."""

    log_request = Files.log_request

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"from the proxy")

    def do_CONNECT(self):
        port = int(self.path.rpartition(":")[2])
        self.send_response(403 if port == 1 else 200)
        self.end_headers()
        if port == 1:
            return
        with socket.create_connection(("127.0.0.1", port)) as server:
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@contextmanager
def serving(handler, certificate=None, **options):
    """The server has `host`, as `allow_hosts` names it, and `seen`, its requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, **options)) as server:
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate["tls_cert_file"], certificate["tls_key_file"])
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.seen = []
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
