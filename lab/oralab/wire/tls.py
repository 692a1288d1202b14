"""A second port on loopback, which speaks TLS and passes everything on to the plain one."""

import select
import socket
import ssl
import threading
from contextlib import suppress

PIECE_BYTES = 1 << 16


def _serve(context: ssl.SSLContext, client: socket.socket, plain_port: int) -> None:
    with (
        suppress(OSError),
        context.wrap_socket(client, server_side=True) as secure,
        socket.create_connection(("127.0.0.1", plain_port)) as plain,
    ):
        other_end: dict[socket.socket, socket.socket] = {secure: plain, plain: secure}
        while True:
            for end in select.select(list(other_end), [], [])[0]:
                if not (data := end.recv(PIECE_BYTES)):
                    return
                other_end[end].sendall(data)


def listen(port: int, plain_port: int, pem_file: str) -> None:
    """The file holds the server's key and certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_file)
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        while True:
            arguments = (context, listener.accept()[0], plain_port)
            threading.Thread(target=_serve, args=arguments, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
