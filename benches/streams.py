"""An upstream for what nginx cannot play: a long poll, a quiet watch, a busy one, and a sink for uploads."""

import asyncio
import json
import ssl
import sys

from cases import EVENTS, deployment

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(number: int) -> bytes:
    line = json.dumps({"type": "MODIFIED", "object": deployment(number)}).encode() + b"\n"
    return b"%x\r\n%s\r\n" % (len(line), line)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            if head.startswith(b"put"):
                left = int(head.split(b"content-length:")[1].split()[0])
                while left > 0:
                    left -= len(await reader.readexactly(min(left, 1 << 20)))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                continue
            if head.startswith(b"post"):
                await reader.read()
                raise ConnectionResetError
            writer.write(HEAD + chunk(0))
            if b"busy" in head:
                for number in range(1, EVENTS):
                    writer.write(chunk(number))
                    await writer.drain()
                writer.write(b"0\r\n\r\n")
    except (asyncio.IncompleteReadError, OSError):
        writer.transport.abort()


async def main(port: str, cert: str, key: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    server = await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=tls, limit=1 << 20)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
