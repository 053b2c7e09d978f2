"""A small S3 client that shares no code with the node: a signer, and a reader of listings."""

import hashlib
import hmac
import time
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes, urlencode
from xml.etree import ElementTree

KEY_ID, SECRET = "READER7", "wJal/rXUt+nFEMI=K7MDENG"


def signature(method, path, query, headers, payload, stamp, secret):
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query)
    lines = [method, quote(unquote(path)), "&".join(map("=".join, pairs))]
    lines += [f"{name}:{value}" for name, value in sorted(headers.items())]
    lines += ["", ";".join(sorted(headers)), payload]
    key = f"AWS4{secret}".encode()
    for part in scope(stamp).split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, scope(stamp), digest])
    return hmac.digest(key, text.encode(), "sha256").hex()


def scope(stamp):
    return f"{stamp[:8]}/eu-north-1/s3/aws4_request"


def stamp_of(age):
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() - age))


def signed(node, target, method="GET", extra=None, key=(KEY_ID, SECRET), age=0):
    """The headers that sign a request."""
    path, _, query = target.partition("?")
    stamp, payload = stamp_of(age), hashlib.sha256().hexdigest()
    headers = {"host": node.url[7:], "x-amz-date": stamp, "x-amz-content-sha256": payload}
    headers |= extra or {}
    pairs = parse_qsl(query, keep_blank_values=True)
    proof = signature(method, path, pairs, headers, payload, stamp, key[1])
    return headers | {
        "authorization": f"AWS4-HMAC-SHA256 Credential={key[0]}/{scope(stamp)}, "
        f"SignedHeaders={';'.join(sorted(headers))}, Signature={proof}"
    }


def call(node, target, method="GET", extra=None, **options):
    return node.request(method, target, signed(node, target, method, extra, **options))


def presigned(node, path, age=0, lifetime=60, **parameters):
    stamp = stamp_of(age)
    query = {name.replace("_", "-"): value for name, value in parameters.items()} | {
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": f"{KEY_ID}/{scope(stamp)}",
        "X-Amz-Date": stamp,
        "X-Amz-Expires": str(lifetime),
        "X-Amz-SignedHeaders": "host",
    }
    headers = {"host": node.url[7:]}
    proof = signature("GET", path, query.items(), headers, "UNSIGNED-PAYLOAD", stamp, SECRET)
    return f"{path}?{urlencode(query, quote_via=quote)}&X-Amz-Signature={proof}"


def xml(reply):
    return ElementTree.fromstring(reply.body)


def failure(reply):
    return reply.status, xml(reply).findtext("Code")


def list_all(node, bucket, version=2, **parameters):
    """Follows the pages. Gives each key's fields, or None for a common prefix, in order."""
    query = {name.replace("_", "-"): value for name, value in parameters.items()}
    query |= {"encoding-type": "url"} | ({"list-type": 2} if version == 2 else {})
    found = []
    while True:
        reply = call(node, f"/{bucket}?{urlencode(query, quote_via=quote)}")
        assert reply.status == 200, reply
        page = xml(reply)
        entries = [
            (entry.findtext("{*}Key"), {field.tag.split("}")[1]: field.text for field in entry})
            for entry in page.iterfind("{*}Contents")
        ] + [(group.text, None) for group in page.iterfind("{*}CommonPrefixes/{*}Prefix")]
        assert len(entries) <= int(page.findtext("{*}MaxKeys"))
        found += sorted(entries, key=lambda entry: unquote_to_bytes(entry[0]))
        if page.findtext("{*}IsTruncated") == "false":
            assert len(dict(found)) == len(found)
            return {unquote(key): fields for key, fields in found}
        if version == 2:
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")
        else:
            query["marker"] = unquote(page.findtext("{*}NextMarker"))
