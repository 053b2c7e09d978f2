"""A throwaway certificate authority."""

import subprocess
import tempfile
from pathlib import Path

from .process import need_tool

_AUTHORITY = ["keyUsage=critical,keyCertSign"]


class Certificates:
    """ca is the authority's certificate. cert and key are a server's, for the given names."""

    def __init__(self, folder, names="DNS:localhost,IP:127.0.0.1,IP:::1"):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (folder / n for n in ("ca.pem", "cert.pem", "key.pem"))
        self.ca_key = folder / "ca-key.pem"
        _issue(self.ca, self.ca_key, "/CN=test authority", _AUTHORITY)
        extensions = ["basicConstraints=CA:FALSE", f"subjectAltName={names}"]
        _issue(self.cert, self.key, "/CN=test", extensions, (self.ca, self.ca_key))

    def intermediate(self, name):
        """The certificate and key of an authority under this one."""
        return self._make(name, _AUTHORITY, None)

    def client(self, name, *extensions, issuer=None):
        """A certificate file, with the issuing intermediate if there is one, and its key."""
        return self._make(name, ["basicConstraints=CA:FALSE", *extensions], issuer)

    def _make(self, name, extensions, issuer):
        folder = Path(tempfile.mkdtemp(dir=self.ca.parent))
        cert, key = folder / "cert.pem", folder / "key.pem"
        _issue(cert, key, f"/CN={name}", extensions, issuer or (self.ca, self.ca_key))
        if issuer:
            cert.write_text(cert.read_text() + issuer[0].read_text())
        return cert, key


def _issue(cert, key, subject, extensions, issuer=None):
    command = [need_tool("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", subject]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-keyout", key, "-out", cert]
    command += ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else []
    command += [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run(command, check=True, capture_output=True)
