"""Says what to add when a command has failed for want of the network, and never came to the proxy."""

from __future__ import annotations

import re

from takeback.type.v1.notice_pb2 import NOTICE_KIND_NEEDS_HOST_ALLOWED, Notice

_TAIL_BYTES = 8192
# As the C library, curl, git, Node, Go and Java say it.
_NO_ROUTE = re.compile(
    rb"failure in name resolution|Could(?: not|n't) resolve host|EAI_AGAIN|Network is unreachable"
    rb"|dial tcp: lookup |UnknownHostException"
)
_NOTHING_ON_LOOPBACK = re.compile(
    rb"(?:connect to|ECONNREFUSED|host=')\s?(?:127\.0\.0\.1|localhost)(?::| port |', port=)([0-9]{1,5})"
)


def network_hint(resource: str, output: bytes) -> Notice | None:
    tail = output[-_TAIL_BYTES:]
    if _NO_ROUTE.search(tail):
        message = "Commands reach no host unless it is listed in `allow_hosts`, and then only through `https_proxy`."
    elif found := _NOTHING_ON_LOOPBACK.search(tail):
        message = (
            "The sandbox has a loopback of its own. "
            f"If the machine's is meant, add 127.0.0.1:{int(found[1])} to `allow_hosts`, and connect to that address."
        )
    else:
        return None
    return Notice(kind=NOTICE_KIND_NEEDS_HOST_ALLOWED, resource=resource, message=message)
