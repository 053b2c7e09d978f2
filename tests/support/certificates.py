"""A throwaway certificate authority."""

import subprocess

from .process import need_tool


class Certificates:
    """ca is the authority's certificate. cert and key are a server's, for the given names."""

    def __init__(self, folder, names="DNS:localhost,IP:127.0.0.1,IP:::1"):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (folder / n for n in ("ca.pem", "cert.pem", "key.pem"))
        ca_key = folder / "ca-key.pem"
        _issue(self.ca, ca_key, "/CN=test authority", ["-addext", "keyUsage=critical,keyCertSign"])
        signed = ["-CA", self.ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        _issue(self.cert, self.key, "/CN=test", [*signed, "-addext", f"subjectAltName={names}"])


def _issue(cert, key, subject, options):
    command = [need_tool("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", subject]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-keyout", key, "-out", cert, *options]
    subprocess.run(command, check=True, capture_output=True)
