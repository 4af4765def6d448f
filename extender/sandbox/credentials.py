"""A throwaway certificate, key and admin token, and the kubeconfigs that use them."""

import datetime
import ipaddress
import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path

import yaml

from extender.sandbox.errors import import_extra
from extender.sandbox.processes import LOOPBACK


@dataclass(frozen=True)
class Credentials:
    certificate: Path  # self-signed for 127.0.0.1, so it is its own authority
    key: Path
    token_file: Path
    token: str

    @classmethod
    def generate(cls, folder: Path) -> "Credentials":
        made = cls(
            folder / "tls.crt", folder / "tls.key", folder / "tokens.csv", secrets.token_hex(24)
        )
        certificate, key = _self_signed()
        made.certificate.write_bytes(certificate)
        made.key.write_bytes(key)
        made.token_file.write_text(f"{made.token},admin,admin,system:masters\n")
        return made

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.certificate)

    def serving_flags(self, port: int) -> list[str]:
        """How any Kubernetes server is told to listen on loopback with this certificate."""
        return [
            f"--bind-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
        ]


def write_kubeconfig(path: Path, server: str, token: str, authority: Path | None = None) -> Path:
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    context = {"cluster": "sandbox", "user": "sandbox", "namespace": "default"}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": context}],
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(document))
    return path


def _self_signed() -> tuple[bytes, bytes]:
    import_extra("cryptography")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kubestow-sandbox")])
    hosts = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_format = serialization.PrivateFormat.TraditionalOpenSSL
    return (
        certificate.public_bytes(pem),
        key.private_bytes(pem, key_format, serialization.NoEncryption()),
    )
