"""Certificates made with the openssl command, and Python's ssl as a client."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .http import HttpConnection
from .network import connect

EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    @property
    def options(self) -> list[str]:
        """For a fyke server to show it."""
        return ["--tls-cert", str(self.certificate), "--tls-key", str(self.key)]


def make_identity(
    folder: Path,
    name: str,
    issuer: Identity | None = None,
    hosts: str = "IP:127.0.0.1,DNS:localhost",
    key_type: tuple[str, ...] = EC,
    is_authority: bool = False,
) -> Identity:
    """Writes NAME.crt and NAME.key. One without an issuer is always an authority."""
    identity = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    command: list[str | Path] = ["openssl", "req", "-x509", "-noenc", "-newkey", *key_type]
    command += ["-subj", f"/O={name}", "-addext", f"subjectAltName={hosts}"]
    command += ["-out", identity.certificate, "-keyout", identity.key]
    if issuer:
        command += ["-CA", issuer.certificate, "-CAkey", issuer.key]
    if issuer and not is_authority:
        command += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(command, check=True, capture_output=True)
    return identity


def trusting(authority: Identity) -> ssl.SSLContext:
    """A client for which an end without close_notify is an error."""
    context = ssl.create_default_context(cafile=authority.certificate)
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return context


def connect_tls(
    address: str, context: ssl.SSLContext, session: ssl.SSLSession | None = None
) -> ssl.SSLSocket:
    return context.wrap_socket(
        connect(address), server_hostname="localhost", session=session, suppress_ragged_eofs=False
    )


class HttpsConnection(HttpConnection):
    def __init__(
        self, address: str, context: ssl.SSLContext, session: ssl.SSLSession | None = None
    ) -> None:
        self.socket = connect_tls(address, context, session)
        self._input = self.socket.makefile("rb")
