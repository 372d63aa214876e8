"""What a step with side effects calls: a server on loopback, which counts."""

import socketserver
import threading
from collections import Counter


class Endpoint(socketserver.TCPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.calls = Counter()
        """By the name of the step that called."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.calls[self.rfile.readline().decode().strip()] += 1
