"""Hooks for a scripted origin: failures that pass, and replies to a fill that are wrong."""

from .content import Generated


def cut(after):
    return lambda exchange: setattr(exchange, "cut_after", after)


def reset(fault):
    def apply(exchange):
        exchange.resets = True
        fault(exchange)

    return apply


PASSING_FAULTS = {
    "500": lambda exchange: exchange.respond(500, body=b"oops"),
    "503": lambda exchange: exchange.respond(503),
    "502": lambda exchange: exchange.respond(502, body=b"<html>Bad Gateway</html>"),
    "504": lambda exchange: exchange.respond(504),
    "408": lambda exchange: exchange.respond(408),
    "429": lambda exchange: exchange.respond(429),
    "dropped": lambda exchange: exchange.drop(),
    "cut after the headers": cut(0),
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


LIES = {
    "earlier range": lambda x: send_range(x, x.start - 4096, x.stop - 4096),
    "later range": lambda x: send_range(x, x.start + 4096, x.stop),
    "other size": other_size,
    "longer than its range": longer_than_its_range,
    "shorter than its range": shorter_than_its_range,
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
