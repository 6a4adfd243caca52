"""Answers RabbitMQ's questions about a device, by the rules of Mosquitto's access list."""

import hmac
from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fleet_core.identity.keys import COORDINATOR
from fleet_core.transport.mqtt import client_id, topic_for

ACCESS_PATH = "/broker"
QUESTIONS = ("user", "vhost", "resource", "topic")
EXCHANGE = "amq.topic"


def routing_key(topic: str) -> str:
    return topic.replace("/", ".")


def queue_of(client: str) -> str:
    return f"mqtt-subscription-{client}qos1"


def allows(fleet: str, question: str, asked: Mapping[str, str]) -> bool:
    """For a user who is an enrolled device."""
    name, permission = asked["username"], asked.get("permission", "")
    client = client_id(fleet, name)
    match question:
        case "user":  # RabbitMQ prefers a name that comes with a password to the name in the certificate
            return "password" not in asked
        case "vhost":  # under another's client id it could evict that one
            return (asked.get("vhost"), asked.get("client_id")) == ("/", client)
        case "resource" if asked.get("resource") == "queue":
            return asked.get("name") == queue_of(client)
        case "resource":
            return asked.get("name") == EXCHANGE and permission in ("read", "write")
        case "topic" if permission in ("read", "write"):
            ends = (name, COORDINATOR) if permission == "write" else (COORDINATOR, name)
            return asked.get("routing_key") == routing_key(topic_for(fleet, *ends))
    return False


def access_route(fleet: str, secret: str, enrolled: Callable[[str], bool]) -> Route:
    """RabbitMQ can send no header of ours, so its secret is in the path."""

    async def answer(request: Request) -> Response:
        if not hmac.compare_digest(request.path_params["secret"].encode(), secret.encode()):
            raise HTTPException(404)
        asked = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
        allowed = enrolled(asked.get("username", "")) and allows(
            fleet, request.path_params["question"], asked
        )
        return PlainTextResponse("allow" if allowed else "deny")

    return Route(f"{ACCESS_PATH}/{{secret}}/{{question}}", answer, methods=["POST"])
