"""A loopback proxy that adds half a millisecond each way: `python -m benchmarks.delay PORT TO_PORT`."""

import socket
import sys
import threading
import time
from contextlib import suppress


def pump(source: socket.socket, sink: socket.socket) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError), sink:
        while data := source.recv(1 << 20):
            time.sleep(0.0005)
            sink.sendall(data)


def main(port: int, to_port: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as server:
        print("Listening.")
        while True:
            near, _ = server.accept()
            far = socket.create_connection(("127.0.0.1", to_port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
