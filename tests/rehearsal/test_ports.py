"""The sockets by which commands reach a copy."""

import errno
import os
import socket
from contextlib import closing

from takeback_sandbox.process.database_ports import Acceptor


class ShortOfDescriptorsOnce(socket.socket):
    has_failed = False

    def accept(self):
        if not self.has_failed:
            self.has_failed = True
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return super().accept()


def test_a_port_goes_on_serving_after_a_lack_of_descriptors(caplog):
    listener = ShortOfDescriptorsOnce()
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    with (
        closing(Acceptor(listener, lambda client: client.sendall(b"served"))),
        socket.create_connection(listener.getsockname(), timeout=30) as client,
    ):
        assert client.recv(100) == b"served"
    assert caplog.text.count(os.strerror(errno.EMFILE)) == 1
