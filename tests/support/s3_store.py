"""Stand-ins for S3's faults and for the issuers of credentials. MinIO checks the signatures."""

import calendar
import itertools
import json
import re
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote_plus

KEYS = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": "hush-secret"}


def refuse(exchange, status, code, headers=None, more=""):
    body = f"<Error><Code>{code}</Code><Message>Said {code}.</Message>{more}</Error>"
    exchange.respond(status, headers, body.encode())


def query_of(exchange):
    return dict(parse_qsl(exchange.target.partition("?")[2]))


def signer_of(exchange):
    """The access key and the region, or two Nones."""
    found = re.search(r"Credential=(.*?)/\d+/(.*?)/", exchange.headers["Authorization"] or "")
    return found.groups() if found else (None, None)


class Store:
    """Makes a scripted origin the bucket "bucket". `fault(exchange)` has the last word."""

    def __init__(self, origin):
        self.origin, self.url = origin, origin.url
        self.region, self.clock_offset, self.page_size = "us-east-1", 0, 1000
        self.admits = lambda key: key == "KEY"
        self.fault = None
        self.versions = {}
        origin.hook = self._answer

    def put(self, key, data, version=None):
        name = f"bucket/{key}"
        self.origin.put(name, data, version and {"x-amz-version-id": version})
        self.versions[version] = f"{name}?{version}"
        self.origin.objects[f"{name}?{version}"] = self.origin.objects[name]
        return data

    def _answer(self, exchange):
        key, region = signer_of(exchange)
        now = time.time() + self.clock_offset
        query = query_of(exchange)
        if key and region != self.region:
            refuse(exchange, 301, "PermanentRedirect", {"x-amz-bucket-region": self.region})
        elif key and abs(self._time_of(exchange) - now) > 900:
            refuse(exchange, 403, "RequestTimeTooSkewed", {"Date": formatdate(now, usegmt=True)})
        elif not self.admits(key):
            token = f"<Token-0>{exchange.headers['X-Amz-Security-Token']}</Token-0>"
            refuse(exchange, *((400, "ExpiredToken") if key else (403, "AccessDenied")), more=token)
        elif "list-type" in query:
            self._list(exchange, query)
        elif "versionId" in query:
            exchange.name = self.versions.get(query["versionId"], "")
            exchange.plan()
        if exchange.status == 404:
            refuse(exchange, 404, "NoSuchKey")
        if self.fault:
            self.fault(exchange)

    @staticmethod
    def _time_of(exchange):
        return calendar.timegm(time.strptime(exchange.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ"))

    def _list(self, exchange, query):
        """Flat, whatever the delimiter. Its first page is empty, as Amazon's may be."""
        objects = {name.removeprefix("bucket/"): it for name, it in self.origin.objects.items()}
        token = query.get("continuation-token")
        after = bytes.fromhex(token[2:]).decode() if token else query.get("start-after", "")
        prefix = query.get("prefix", "")
        keys = sorted(k for k in objects if k > after and k.startswith(prefix) and "?" not in k)
        page = keys[: self.page_size] if token else []
        body = "".join(
            f"<Contents><Key>{quote_plus(key)}</Key><Size>{len(objects[key].data)}</Size>"
            f"<ETag>{objects[key].etag}</ETag></Contents>"
            for key in page
        )
        if len(page) < len(keys):
            following = "+/" + [after, *page][-1].encode().hex()
            body += "<IsTruncated>true</IsTruncated>"
            body += f"<NextContinuationToken>{following}</NextContinuationToken>"
        body = f"<ListBucketResult>{body}<EncodingType>url</EncodingType></ListBucketResult>"
        exchange.respond(200, body=body.encode())


class _IssuerHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        form = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        status, body = self.server.answer(self, dict(parse_qsl(form)))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = answer


class Issuer(ThreadingHTTPServer):
    """STS, a container's agent and instance metadata in one. Each key it gives is new."""

    ROLES = "/latest/meta-data/iam/security-credentials/"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _IssuerHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.proof, self.lifetime, self.gate = "hush-proof", 3600, None
        self.paths, self.issued = [], []
        self._serial = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        pass  # A node may stop in the middle of a call.

    def close(self):
        self.shutdown()
        self.server_close()

    def environment(self, kind, token_file):
        token_file.write_text(self.proof + "\n")
        return {
            "web identity": {
                "AWS_ENDPOINT_URL_STS": self.url,
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file),
                "AWS_ROLE_ARN": "arn:aws:iam::1:role/a+b",
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": self.url + "/agent",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token_file),
            },
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
                "AWS_EC2_METADATA_DISABLED": "false",
            },
        }[kind]

    def answer(self, request, form):
        self.paths.append(request.path)
        if self.gate:
            self.gate.wait()
        session = request.headers["X-aws-ec2-metadata-token"]
        identity = form.get("RoleArn") == "arn:aws:iam::1:role/a+b" and form["WebIdentityToken"]
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return 200, self.proof
        if (request.path, session) == (self.ROLES, self.proof):
            return 200, "reader\n"
        proofs = {"/agent": request.headers["Authorization"], f"{self.ROLES}reader": session}
        if proofs.get(request.path, identity) != self.proof:
            return 400, f"<Error><Code>InvalidIdentityToken</Code><M>{identity}</M></Error>"
        key = f"ISSUED{next(self._serial)}"
        self.issued.append(key)
        end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + self.lifetime))
        fields = {"AccessKeyId": key, "SecretAccessKey": "hush-secret", "Expiration": end}
        if not identity:
            return 200, json.dumps(fields | {"Token": f"hush-{key}"})
        fields["SessionToken"] = f"hush-{key}"
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        return 200, f"<Response><Result><Credentials>{inner}</Credentials></Result></Response>"
