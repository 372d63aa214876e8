"""A certificate authority and a signing key for a test, with the settings that use them."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from takeback_shared.auth import tokens
from takeback_shared.auth.principal import Principal, Role

LOOPBACK = ("localhost", *(f"127.0.0.{last}" for last in range(1, 10)))


def environment(settings):
    return {f"TAKEBACK_{name.upper()}": str(value) for name, value in settings.items()}


class Pki:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=authority {self.folder.name[:40]}")
        self.ca_file = self._write("ca.crt", self._certificate(self._name, self._key, x509.BasicConstraints(True, 0)))
        self.certificate = self.new_certificate("service")
        private, public = tokens.new_key_pair()
        self.signing_key_file = self._write("token.key", private)
        self.token_keys_file = self._write("token.key.pub", public)

    def new_certificate(self, name, hosts=LOOPBACK):
        """Writes a certificate that is good for servers and clients, and returns the settings that name it."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        certificate = self._certificate(subject, key, x509.SubjectAlternativeName(names))
        return {
            "tls_cert_file": self._write(f"{name}.crt", certificate),
            "tls_key_file": self._write(f"{name}.key", pem),
        }

    def token(self, role, subject=None, plan_id="", seconds=3600, namespaces=()):
        principal = Principal.with_role(subject or f"some {role}", Role(role), namespaces, plan_id)
        return tokens.issue(Path(self.signing_key_file).read_bytes(), principal, seconds)[0]

    def service_settings(self):
        """With mutual TLS."""
        guards = {"tls_client_ca_file": self.ca_file, "token_keys_file": self.token_keys_file}
        return self.client_settings("service") | guards

    def client_settings(self, role, subject=None, plan_id="", namespaces=()):
        token = self.token(role, subject, plan_id, namespaces=namespaces)
        return {"tls_ca_file": self.ca_file, **self.certificate, "token": token}

    def _certificate(self, subject, key, extension):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(2)
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    def _write(self, name, data):
        (self.folder / name).write_bytes(data)
        return str(self.folder / name)
