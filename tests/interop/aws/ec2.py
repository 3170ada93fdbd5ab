"""moto's EC2 over TLS, with a check of each request's signature.

It prints its port, and then appends a line of JSON to `calls.jsonl` for each call. For as long as a
file named `hold` exists, a stopped instance is shown as `stopping`, and for as long as one named
`full` does, a launch finds no capacity.
"""

import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.test import Client

CREDENTIALS = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
STOPPED = re.compile(rb"<code>80</code>\s*<name>stopped</name>")
NO_CAPACITY = (
    "<Response><Errors><Error><Code>InsufficientInstanceCapacity</Code><Message>none</Message>"
    "</Error></Errors><RequestID>1</RequestID></Response>"
)
moto = create_backend_app("ec2")


def verifies(request: Request, host: str) -> bool:
    """Whether botocore arrives at the request's signature, had it been sent to `host`."""
    fields = dict(re.findall(r"(\w+)=([^, ]+)", request.headers["Authorization"]))
    headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
    url = f"https://{host}{request.full_path}"
    copy = AWSRequest(request.method, url, headers | {"host": host}, request.get_data())
    copy.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = SigV4Auth(CREDENTIALS, "ec2", "us-east-1")
    signed = signer.string_to_sign(copy, signer.canonical_request(copy))
    return signer.signature(signed, copy) == fields["Signature"]


def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    request = Request(environ)
    call = {
        "at": time.time(),
        "action": parse_qs(request.get_data(as_text=True))["Action"][0],
        "attempt": request.headers["Amz-Sdk-Request"],
        "operation": request.headers.get("X-Operation-Id"),
        "verifies": verifies(request, request.headers["Host"]),
        "verifies_for_another_host": verifies(request, "other"),
    }
    with Path("calls.jsonl").open("a") as log:
        log.write(json.dumps(call) + "\n")
    if call["action"] == "RunInstances" and Path("full").exists():
        return Response(NO_CAPACITY, 500, content_type="text/xml")(environ, start_response)
    answer = Client(moto).post("/", headers=list(request.headers), data=request.get_data())
    body = answer.get_data()
    if Path("hold").exists():
        body = STOPPED.sub(b"<code>64</code><name>stopping</name>", body)
    return Response(body, answer.status_code, content_type="text/xml")(environ, start_response)


server = make_server("127.0.0.1", 0, serve, threaded=True, ssl_context=("cert.pem", "key.pem"))
print(server.port, flush=True)
server.serve_forever()
