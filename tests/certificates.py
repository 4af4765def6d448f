"""A throwaway authority, which writes folders laid out like a TLS Secret."""

import datetime
import ipaddress
import ssl
import uuid

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self):
        self._key, self._name = ec.generate_private_key(ec.SECP256R1()), _new_name()
        is_authority = x509.BasicConstraints(ca=True, path_length=None)
        self.pem = self._sign(self._name, self._key, is_authority)

    def issue(self, folder, *hosts):
        """ca.crt, tls.crt and tls.key, good for 127.0.0.1 and the hosts."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, hosts)]
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        folder.mkdir(exist_ok=True)
        (folder / "ca.crt").write_text(self.pem)
        (folder / "tls.crt").write_text(
            self._sign(_new_name(), key, x509.SubjectAlternativeName(names))
        )
        (folder / "tls.key").write_bytes(key.private_bytes(PEM, *plain))
        return folder

    def client_context(self, identity=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.pem)
        if identity:
            context.load_cert_chain(identity / "tls.crt", identity / "tls.key")
        return context

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        certificate = builder.add_extension(extension, False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(PEM).decode()


def _new_name():
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, uuid.uuid4().hex)])
