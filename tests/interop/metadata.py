"""Stands in for the clouds' metadata services, with only what gpuform's scripts ask of them."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

EC2_TOKEN = "a-session-token"
# What a node signs in with, if it was given an identity.
ROLE_KEYS = {
    "AccessKeyId": "ASIAOFAROLE",
    "SecretAccessKey": "a/made+up/key",
    "Token": "a/role+token==",
}
TOKENS = {"azure": "a-token-for-key-vault", "gcp": "a-service-accounts-token"}
# The ids of the nodes that a test has had their clouds warn.
RECLAIMED: set[str] = set()
MAINTAINED: set[str] = set()
# While this is clear, a node's probe of its way out gets no answer.
WAY_OUT = threading.Event()
WAY_OUT.set()


def ec2_events(node: Mapping[str, Any]) -> list[dict[str, str]]:
    """An event that has been called off stays in the list."""
    states = ["canceled", "active"] if node["id"] in MAINTAINED else ["canceled"]
    event = {"NotBefore": "21 Jan 2027 09:00:43 GMT", "Code": "system-reboot"}
    return [{**event, "EventId": f"instance-event-{state}", "State": state} for state in states]


def azure_events(node: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each member of a scale set is told of the others' events too."""
    events = [("Preempt", "member_10"), ("Freeze", "member_1")]
    if node["id"] in MAINTAINED:
        events.append(("Redeploy", "member_1"))
    if node["id"] in RECLAIMED:
        events.append(("Preempt", "member_1"))
    when = "Tue, 05 Jan 2027 18:29:47 GMT"
    return [
        {"EventId": f"{kind}-{name}", "EventType": kind, "Resources": [name], "NotBefore": when}
        for kind, name in events
    ]


def answer(node: Mapping[str, Any], method: str, path: str, headers: Message) -> str | None:
    """What a node's own cloud would tell it, given the sandbox's record of it."""
    details = node["details"]
    found: str | None = None
    route, _, query = path.partition("?")
    is_reclaimed = node["id"] in RECLAIMED
    match node["cloud"], method, route.split("/")[1:]:
        case "aws", "GET", ["latest", "meta-data", "spot", "instance-action"]:
            if is_reclaimed and headers["X-aws-ec2-metadata-token"] == EC2_TOKEN:
                found = json.dumps({"action": "terminate", "time": "2027-01-05T08:22:00Z"})
        case "aws", "GET", ["latest", "meta-data", "events", "maintenance", "scheduled"]:
            if headers["X-aws-ec2-metadata-token"] == EC2_TOKEN:
                found = json.dumps(ec2_events(node), indent=2)
        case "azure", "GET", ["metadata", "instance", "compute", "name"]:
            if headers["Metadata"] == "true":
                found = "member_1"
        case "azure", "GET", ["metadata", "scheduledevents"]:
            if query == "api-version=2020-07-01" and headers["Metadata"] == "true":
                found = json.dumps({"DocumentIncarnation": 2, "Events": azure_events(node)})
        case "gcp", "GET", ["computeMetadata", "v1", "instance", "preempted"]:
            if headers["Metadata-Flavor"] == "Google":
                found = "TRUE" if is_reclaimed else "FALSE"
        case "gcp", "GET", ["computeMetadata", "v1", "instance", "maintenance-event"]:
            if headers["Metadata-Flavor"] == "Google":
                found = "TERMINATE_ON_HOST_MAINTENANCE" if node["id"] in MAINTAINED else "NONE"
        case "aws", "PUT", ["latest", "api", "token"]:
            if headers["X-aws-ec2-metadata-token-ttl-seconds"]:
                found = EC2_TOKEN
        case "aws", "GET", ["latest", "meta-data", "tags", "instance", key]:
            shows_tags = details.get("metadataOptions") == {"instanceMetadataTags": "enabled"}
            if shows_tags and headers["X-aws-ec2-metadata-token"] == EC2_TOKEN:
                found = node["tags"].get(key)
        case "aws", "GET", ["latest", "meta-data", "iam", "security-credentials", role]:
            has_role = details.get("iamInstanceProfile")
            if has_role and headers["X-aws-ec2-metadata-token"] == EC2_TOKEN:
                found = {"": "a-role", "a-role": json.dumps(ROLE_KEYS)}.get(role)
        case "azure", "GET", ["metadata", "identity", "oauth2", "token"]:
            asked = dict(parse_qsl(query))
            identities = (details["identity"] or {}).get("userAssignedIdentities", {})
            is_right = asked.get("resource") == "https://vault.azure.net"
            if is_right and asked.get("msi_res_id") in identities and headers["Metadata"] == "true":
                found = json.dumps({"access_token": TOKENS["azure"]})
        case "azure", "GET", ["metadata", "instance", "compute", "userData"]:
            is_right = query == "api-version=2021-01-01&format=text"
            if is_right and headers["Metadata"] == "true":
                found = details.get("userData", "")
        case "gcp", "GET", ["computeMetadata", "v1", "instance", "attributes", key]:
            if headers["Metadata-Flavor"] == "Google":
                found = {i["key"]: i["value"] for i in details["metadata"]["items"]}.get(key)
        case "gcp", "GET", [
            "computeMetadata",
            "v1",
            "instance",
            "service-accounts",
            "default",
            "token",
        ]:
            if details.get("serviceAccounts") and headers["Metadata-Flavor"] == "Google":
                found = json.dumps({"access_token": TOKENS["gcp"]})
    return found


@contextmanager
def serve_metadata(address: str, nodes: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Gives the service's URL. `nodes` has each node's record, by the address that it asks from."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self) -> None:
            text = answer(nodes[self.client_address[0]], self.command, self.path, self.headers)
            # The node may just have been stopped.
            with suppress(ConnectionError):
                self.send_response(404 if text is None else 200)
                self.end_headers()
                self.wfile.write((text or "").encode())

        do_GET = do_PUT = reply

        def do_HEAD(self) -> None:
            if WAY_OUT.is_set():
                self.reply()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{address}:{server.server_port}"
        finally:
            server.shutdown()
