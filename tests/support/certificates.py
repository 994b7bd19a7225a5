"""Certificates for loopback daemons, made by the openssl command."""

import ssl
from pathlib import Path
from typing import NamedTuple

from tests.support.children import output_of

_NEW_KEY = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"


class Certificate(NamedTuple):
    cert: Path
    key: Path
    ca: Path

    @property
    def flags(self) -> tuple[object, ...]:
        """For `emlio serve`."""
        return "--tls-cert", self.cert, "--tls-key", self.key

    @property
    def context(self) -> ssl.SSLContext:
        """For a client in plain Python."""
        return ssl.create_default_context(cafile=self.ca)

    @property
    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


def certificates(
    folder: Path,
    names: str = "IP:127.0.0.1,DNS:localhost",
    days: int = 2,
    authority: Certificate | None = None,
) -> Certificate:
    """A certificate in `folder`, from a new authority or another's. Negative `days` have passed."""
    folder.mkdir(parents=True, exist_ok=True)
    cert, key = folder / "cert.pem", folder / "key.pem"
    ca = authority.ca if authority else folder / "ca.pem"
    ca_key = ca.with_name("ca-key.pem")
    if not authority:
        signer = "-subj", f"/CN={folder.name}", "-addext", "keyUsage=keyCertSign"
        _openssl("req", "-x509", *_NEW_KEY, *signer, "-keyout", ca_key, "-out", ca)
    subject = "-subj", "/O=tests", "-addext", f"subjectAltName={names}"
    asked = _openssl("req", "-new", *_NEW_KEY, *subject, "-keyout", key)
    issuer = "-CA", ca, "-CAkey", ca_key, "-copy_extensions", "copy"
    _openssl("x509", "-req", *issuer, "-days", days, "-out", cert, stdin=asked)
    return Certificate(cert, key, ca)


def secure(url: str) -> str:
    return url.replace("emlio://", "emlios://", 1)


def _openssl(*words: object, stdin: str = "") -> str:
    return output_of(["openssl", *words], stdin)
