"""A private git server with TLS and Git LFS, on loopback."""

import base64
import json
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

READER = "reader:only reads"
WITHOUT_LFS = "ada:not for Git LFS"
LOGINS = ("ada:open sesame", "x-access-token:a-token", "server:its own", READER, WITHOUT_LFS)


class GitOverHttp(BaseHTTPRequestHandler):
    """`git http-backend` and Git LFS's downloads, behind a check of the login."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.server.logins.add(login)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/moved.git"):
            self._answer(301, headers={"Location": self.server.moved_to + self.path.replace("moved", "app", 1)})
        elif login not in LOGINS or (login == WITHOUT_LFS and "/lfs/" in self.path):
            self._answer(401, headers={"WWW-Authenticate": "Basic"})
        elif login == READER and ("receive-pack" in self.path or "/lfs/" in self.path):
            self._answer(403)
        elif self.path.endswith("/lfs/objects/batch"):
            self._locate(json.loads(body)["objects"])
        elif self.path.startswith("/lfs/"):
            [file] = self.server.root.glob(f"*/lfs/objects/*/*/{self.path.removeprefix('/lfs/')}")
            self._answer(200, file.read_bytes())
        else:
            self._run_git(body)

    def do_POST(self):
        self.do_GET()

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _locate(self, objects):
        header = {"Authorization": self.headers["Authorization"]}
        for each in objects:
            each["actions"] = {"download": {"href": f"{self.server.url}/lfs/{each['oid']}", "header": header}}
        self._answer(200, json.dumps({"objects": objects}).encode(), {"Content-Type": "application/vnd.git-lfs+json"})

    def _run_git(self, body):
        url = urlsplit(self.path)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True, check=True)
        head, _, content = answer.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._answer(int(headers.pop("Status", "200")[:3]), content, headers)


@contextmanager
def serving_git(root, certificate):
    """Serves the bare repositories in `root`, and notes the `logins` that it is sent."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate["tls_cert_file"], certificate["tls_key_file"])
    with ThreadingHTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.root = root
        server.logins = set()
        server.url = f"https://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
