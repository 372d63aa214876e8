"""gRPC's TLS credentials, from files that are checked first: gRPC itself would only fail each handshake."""

from __future__ import annotations

import ssl
from pathlib import Path

import grpc

from takeback_shared.auth.reloading_file import ReloadingFile
from takeback_shared.errors import SettingsError


def server_credentials(cert_file: str, key_file: str, client_ca_file: str) -> grpc.ServerCredentials:
    """Each new connection gets what the files hold then."""

    def configure(cert: bytes, key: bytes, authorities: bytes | None) -> grpc.ServerCertificateConfiguration:
        _check_pair(cert_file, key_file, cert)
        _check_certificates("tls_client_ca_file", authorities)
        return grpc.ssl_server_certificate_configuration([(key, cert)], authorities)

    files = ReloadingFile(configure, tls_cert_file=cert_file, tls_key_file=key_file, tls_client_ca_file=client_ca_file)
    in_use = files.get()

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        latest = files.get()
        if latest is in_use:
            return None
        in_use = latest
        return latest

    return grpc.dynamic_ssl_server_credentials(in_use, renewed, bool(client_ca_file))  # type: ignore[arg-type]


def channel_credentials(cert_file: str, key_file: str, ca_file: str) -> ReloadingFile[grpc.ChannelCredentials]:
    def configure(cert: bytes | None, key: bytes | None, authorities: bytes | None) -> grpc.ChannelCredentials:
        _check_pair(cert_file, key_file, cert)
        _check_certificates("tls_ca_file", authorities)
        return grpc.ssl_channel_credentials(authorities, key, cert)

    return ReloadingFile(configure, tls_cert_file=cert_file, tls_key_file=key_file, tls_ca_file=ca_file)


def holds_certificates(file: str | Path) -> bool:
    try:
        ssl.create_default_context(cafile=file)
    except OSError:
        return False
    return True


def _check_certificates(setting: str, pem: bytes | None) -> None:
    if pem is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise SettingsError(setting, "it must hold certificates in PEM form") from None


def _check_pair(cert_file: str, key_file: str, cert: bytes | None) -> None:
    if bool(cert_file) != bool(key_file):
        missing = "tls_key_file" if cert_file else "tls_cert_file"
        raise SettingsError(missing, "a certificate and its key go together")
    if cert_file:
        _check_certificates("tls_cert_file", cert)
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert_file, key_file, lambda: b"")
        except OSError:
            raise SettingsError("tls_key_file", "it must hold the certificate's key, as unencrypted PEM") from None
