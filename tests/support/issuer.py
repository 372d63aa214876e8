"""An OpenID Connect issuer on loopback."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import get_default_algorithms

from takeback_shared.ids import new_id

DISCOVERY = "/.well-known/openid-configuration"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.requests.append((self.path, self.headers["Authorization"]))
        issuer.answering.wait()
        status, body = issuer.overrides.get(self.path) or (200, json.dumps(issuer.documents()[self.path]))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    def __init__(self, pki):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pki.certificate["tls_cert_file"], pki.certificate["tls_key_file"])
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.requests = []
        self.overrides = {}
        """A status and a body, by path."""
        self.answering = threading.Event()
        self.answering.set()
        self.published = {}
        self.add_key()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def add_key(self, key=None, algorithm="ES256"):
        """It signs from now on."""
        self.signing = new_id(), key or ec.generate_private_key(ec.SECP256R1()), algorithm
        key_id, key, _ = self.signing
        public = get_default_algorithms()[algorithm].to_jwk(key.public_key(), as_dict=True)
        self.published[key_id] = public | {"kid": key_id, "use": "sig"}
        return key_id

    def claims(self, **more):
        claims = {"iss": self.url, "aud": "takeback", "sub": "ada", "exp": int(time.time()) + 600} | more
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, **claims):
        key_id, key, algorithm = self.signing
        return jwt.encode(self.claims(**claims), key, algorithm, {"kid": key_id})

    def documents(self):
        return {
            DISCOVERY: {"issuer": self.url, "jwks_uri": f"{self.url}/keys"},
            "/keys": {"keys": list(self.published.values())},
        }
