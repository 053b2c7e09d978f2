"""Hooks for a scripted origin: failures that pass, and replies to a fill that are wrong."""

from .content import Generated


def cut(after):
    return lambda exchange: setattr(exchange, "cut_after", after)


def reset(fault):
    def apply(exchange):
        exchange.resets = True
        fault(exchange)

    return apply


def raw(reply):
    return lambda exchange: setattr(exchange, "raw", reply)


def chunked(fault):
    def apply(exchange):
        exchange.chunked = True
        fault(exchange)

    return apply


PASSING_FAULTS = {
    "500": lambda exchange: exchange.respond(500, body=b"oops"),
    "503": lambda exchange: exchange.respond(503),
    "503 with a senseless Retry-After": lambda x: x.respond(503, {"Retry-After": "-1 day"}),
    "502": lambda exchange: exchange.respond(502, body=b"<html>Bad Gateway</html>"),
    "504": lambda exchange: exchange.respond(504),
    "408": lambda exchange: exchange.respond(408),
    "429": lambda exchange: exchange.respond(429),
    "dropped": lambda exchange: exchange.drop(),
    "cut after the headers": cut(0),
    "cut in the headers": raw(b'HTTP/1.1 200 OK\r\nETag: "a"\r\nContent-Le'),
    "cut between chunks": chunked(cut(10001)),
    "cut in the body": cut(10001),
    "reset": reset(lambda exchange: exchange.drop()),
    "reset in the body": reset(cut(10001)),
    "silent": lambda exchange: exchange.origin.gate().wait(),
    "stalled": lambda exchange: exchange.pause(10001, exchange.origin.gate()),
}


def send_range(exchange, start, stop, size=None):
    exchange.start, exchange.stop = start, min(stop, exchange.stop, len(exchange.body))
    size = size or len(exchange.body)
    exchange.reply_headers["Content-Range"] = f"bytes {start}-{exchange.stop - 1}/{size}"


def other_bytes(headers):
    def lie(exchange):
        exchange.body = Generated(len(exchange.body), "wrong")
        exchange.reply_headers |= headers

    return lie


def other_size(exchange):
    other_bytes({})(exchange)
    send_range(exchange, exchange.start, exchange.stop, len(exchange.body) + 1)


def longer_than_its_range(exchange):
    exchange.start -= 1000


def shorter_than_its_range(exchange):
    exchange.start += 1000


def whole_object(exchange):
    exchange.respond(200, exchange.reply_headers | {"Content-Range": None}, exchange.body)


def ends_early(exchange):
    exchange.stop -= min(1000, exchange.stop - exchange.start)


def runs_on(exchange):
    """The right bytes, and then others."""
    exchange.body = exchange.body[exchange.start : exchange.stop] + bytes(70_000)
    exchange.start, exchange.stop = 0, len(exchange.body)


def unstated_length(exchange):
    """Only the connection's end shows where the body ends, and that comes early."""
    exchange.reply_headers["Content-Length"] = None
    exchange.cut_after = (exchange.stop - exchange.start) // 2


def understated_length(exchange):
    """What follows must not be taken for the next reply on that connection."""
    exchange.reply_headers["Content-Length"] = (exchange.stop - exchange.start) // 2


LIES = {
    "earlier range": lambda x: send_range(x, x.start - 4096, x.stop - 4096),
    "later range": lambda x: send_range(x, x.start + 4096, x.stop),
    "other size": other_size,
    "longer than its range": longer_than_its_range,
    "shorter than its range": shorter_than_its_range,
    "chunks that end early": chunked(ends_early),
    "chunks that run on": chunked(runs_on),
    "unstated length": unstated_length,
    "understated length": understated_length,
    "negative length": other_bytes({"Content-Length": -1}),
    "backward range": other_bytes({"Content-Range": "bytes 9-1/5"}),
    "several parts": other_bytes({"Content-Range": None, "Content-Type": "multipart/byteranges"}),
    "not HTTP": raw(bytes(range(256)) * 40),
    "416": lambda x: x.respond(416, {"Content-Range": "bytes */0"}),
    "no range": other_bytes({"Content-Range": None}),
    "garbled range": other_bytes({"Content-Range": "bytes x-y/z"}),
    "other ETag": other_bytes({"ETag": '"other"'}),
    "no validator": other_bytes({"ETag": None, "Last-Modified": None}),
    "encoded": other_bytes({"Content-Encoding": "gzip"}),
    "whole object": whole_object,
    "error page as 200": lambda x: x.respond(200, body=b"<html>Please sign in</html>"),
    "304": lambda x: x.respond(304),
    "204": lambda x: x.respond(204),
}
