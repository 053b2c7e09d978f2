"""A TCP proxy that lets a test watch, delay or damage what passes between two nodes."""

import contextlib
import socket
import threading

from .content import KIB
from .process import reserve_port

BULK = 8 * KIB  # Health checks and look-ups come in smaller pieces than this.


class Proxy:
    """on_bulk(piece) replaces each large piece of a reply; None breaks the connection."""

    def __init__(self, target_port):
        self.on_bulk = lambda piece: piece
        self.asked = []  # Every piece that went towards the target.
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", reserve_port()))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            asking = threading.Thread(target=_pump, args=(client, server, self._ask), daemon=True)
            asking.start()
            _pump(server, client, self._answer)
            asking.join()

    def _ask(self, piece):
        self.asked.append(piece)
        return piece

    def _answer(self, piece):
        return self.on_bulk(piece) if len(piece) >= BULK else piece


def _pump(source, sink, convert):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (piece := source.recv(256 * KIB)) and (piece := convert(piece)):
            sink.sendall(piece)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
