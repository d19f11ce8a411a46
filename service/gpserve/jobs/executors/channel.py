"""Pickled messages between a server and its worker. Only the socket copies array data."""

import pickle
import select
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("<Q")
_SEND_BUFFER_BYTES = 4 * 2**20


class Channel:
    """A message is sent as its number of frames, the size of each, and then the frames."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._socket = connection
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def send_message(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        frames = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        self._socket.sendall(struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames)))
        for frame in frames:
            self._socket.sendall(frame)

    def receive_message(self) -> Any:
        """Raises `EOFError` or `OSError` if the peer has disconnected."""
        (frame_count,) = _LENGTH.unpack(self._read_bytes(_LENGTH.size))
        sizes = struct.unpack(f"<{frame_count}Q", self._read_bytes(frame_count * _LENGTH.size))
        pickled, *buffers = map(self._read_bytes, sizes)
        return pickle.loads(pickled, buffers=buffers)

    def wait_for_message(self, timeout_seconds: float | None) -> bool:
        """Return whether a message, or the end of the stream, arrived within the timeout."""
        return bool(self._poller.poll(timeout_seconds and timeout_seconds * 1000))

    def close(self) -> None:
        self._socket.close()

    def _read_bytes(self, size: int) -> memoryview:
        # Imported here, so that the server can start its workers before it loads NumPy.
        import numpy as np

        # A bytearray would be zero-filled first, with the GIL held.
        buffer = remainder = np.empty(size, np.uint8).data
        while remainder:
            if not (received_bytes := self._socket.recv_into(remainder, 0, socket.MSG_WAITALL)):
                raise EOFError
            remainder = remainder[received_bytes:]
        return buffer
