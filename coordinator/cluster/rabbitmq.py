"""Each RabbitMQ node's configuration: MQTT over mutual TLS, and no other listener for clients."""

import hashlib
import json
import re
import shlex
from pathlib import Path

from cryptography import x509

from coordinator.broker.configuration import HEADING, PACKET_ROOM_BYTES
from coordinator.cluster.access import ACCESS_PATH, EXCHANGE, QUESTIONS, queue_of, routing_key
from coordinator.cluster.settings import LOOPBACK
from coordinator.home import folder
from coordinator.home.authority import Authority, pem
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import MAX_FRAME_BYTES
from fleet_core.transport.mqtt import client_id

NODES = "rabbitmq"  # in the fleet's folder, with a folder for each node
INSTALLED = Path("/etc/rabbitmq")  # where that goes on a node's own machine
FIRST_CLUSTER_PORT = 25_672
ANSWERS_KEPT_S = 60


def node_folder(home: folder.Home, number: int) -> Path:
    """`number` counts from 1."""
    return home / NODES / str(number)


def node_files(home: folder.Home, authority: Authority, number: int) -> dict[str, str]:
    """By name, all but the node's certificate."""
    local = home.settings.cluster.nodes[number - 1][0] == LOOPBACK
    place = node_folder(home, number) if local else INSTALLED
    return {
        "rabbitmq.conf": _configuration(home, number, place, authority.secret_for("broker")),
        "advanced.config": _advanced(home, place),
        "rabbitmq-env.conf": _environment(home, number, place, local),
        "enabled_plugins": "[rabbitmq_mqtt,rabbitmq_auth_backend_cache,rabbitmq_auth_backend_http].\n",
        "definitions.json": json.dumps(_definitions(home.settings.fleet), indent=2) + "\n",
        ".erlang.cookie": authority.secret_for("cookie"),
        folder.AUTHORITY: pem(authority.certificate).decode(),
        f"{_name_hash(authority.certificate.subject)}.r0": home.read(folder.REVOCATIONS),
    }


def _node_names(home: folder.Home) -> list[str]:
    return [f"wayside{number}@{host}" for number, (host, _) in enumerate(home.settings.cluster.nodes, 1)]


def _configuration(home: folder.Home, number: int, place: Path, secret: str) -> str:
    settings = home.settings
    host, port = settings.cluster.nodes[number - 1]
    peers = (
        f"cluster_formation.classic_config.nodes.{n} = {one}" for n, one in enumerate(_node_names(home), 1)
    )
    asks = (f"auth_http.{one}_path = {settings.api_url}{ACCESS_PATH}/{secret}/{one}" for one in QUESTIONS)
    newline = "\n"
    return f"""{HEADING}
listeners.tcp = none
mqtt.listeners.tcp = none
mqtt.listeners.ssl.1 = {f"{host}:{port}" if host == LOOPBACK else port}
mqtt.tcp_listen_options.nodelay = true
mqtt.tcp_listen_options.backlog = 4096
mqtt.max_packet_size_authenticated = {MAX_FRAME_BYTES + PACKET_ROOM_BYTES}
mqtt.prefetch = 200

# Wayside acknowledges and resends by itself, so the broker need keep nothing.
mqtt.retained_message_store = rabbit_mqtt_retained_msg_store_noop
mqtt.max_session_expiry_interval_seconds = 1

# The rest of TLS is in advanced.config.
mqtt.allow_anonymous = false
mqtt.ssl_cert_login = true
ssl_cert_login_from = common_name

# The coordinator is the only user defined here. It is asked about every other, so enrolments count at once.
definitions.import_backend = local_filesystem
definitions.local.path = {place / "definitions.json"}
auth_backends.1 = internal
auth_backends.2 = cache
auth_cache.cached_backend = http
auth_cache.cache_ttl = {1000 * ANSWERS_KEPT_S}
auth_http.http_method = post
auth_http.ssl_options.verify = verify_peer
auth_http.ssl_options.cacertfile = {place / folder.AUTHORITY}
{newline.join(asks)}

cluster_formation.peer_discovery_backend = classic_config
{newline.join(peers)}
cluster_partition_handling = autoheal
"""


def _advanced(home: folder.Home, place: Path) -> str:
    """Only this file can name a revocation list, and its `ssl_options` replace those of the other."""
    here, authority, server = (
        json.dumps(str(place / name), ensure_ascii=False) for name in ("", folder.AUTHORITY, folder.SERVER)
    )
    # Khepri needs a majority of the nodes for every new subscription, so two could not lose one.
    pair = len(home.settings.cluster.nodes) == 2
    mnesia = "  {forced_feature_flags_on_init, {rel, [], [khepri_db]}},\n" if pair else ""
    return f"""%{HEADING[1:]}
[{{rabbit, [
{mnesia}  {{ssl_options, [
    {{versions, ['tlsv1.3']}},
    {{cacertfile, {authority}}},
    {{certfile, {server}}},
    {{keyfile, {server}}},
    {{verify, verify_peer}},
    {{fail_if_no_peer_cert, true}},
    {{crl_check, peer}},
    {{crl_cache, {{ssl_crl_hash_dir, {{internal, [{{dir, {here}}}]}}}}}}
  ]}}
]}}].
"""


def _environment(home: folder.Home, number: int, place: Path, local: bool) -> str:
    hosts = [host for host, _ in home.settings.cluster.nodes]
    values = {
        "NODENAME": _node_names(home)[number - 1],
        "USE_LONGNAME": str("." in hosts[number - 1]).lower(),
        "DIST_PORT": str(FIRST_CLUSTER_PORT + hosts[: number - 1].count(hosts[number - 1])),
        "CONFIG_FILE": str(place / "rabbitmq.conf"),
        "ADVANCED_CONFIG_FILE": str(place / "advanced.config"),
        "ENABLED_PLUGINS_FILE": str(place / "enabled_plugins"),
    }
    if local:
        values |= {
            "MNESIA_BASE": str(place / "data"),
            "LOG_BASE": str(place / "log"),
            "export HOME": str(place),  # for the cookie
            "export ERL_EPMD_ADDRESS": LOOPBACK,
            "export ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
    return "\n".join([HEADING, *(f"{name}={shlex.quote(value)}" for name, value in values.items()), ""])


def _definitions(fleet: str) -> dict[str, list[dict[str, object]]]:
    """A user without a password can log in by its certificate alone."""
    own = {"user": COORDINATOR, "vhost": "/"}
    queue, exchange = re.escape(queue_of(client_id(fleet, COORDINATOR))), re.escape(EXCHANGE)
    up, down = (f"^{re.escape(routing_key(f'{fleet}/{way}/'))}[^.]+$" for way in ("up", "down"))
    both = f"^({queue}|{exchange})$"
    return {
        "vhosts": [{"name": "/"}],
        "users": [{"name": COORDINATOR, "password_hash": "", "tags": []}],
        "permissions": [{**own, "configure": f"^{queue}$", "write": both, "read": both}],
        "topic_permissions": [{**own, "exchange": EXCHANGE, "write": down, "read": up}],
    }


def _name_hash(name: x509.Name) -> str:
    """What `openssl crl -hash` prints, which is the file name under which Erlang looks for an issuer's list."""
    parts = (x509.Name([x509.NameAttribute(one.oid, str(one.value).lower())]) for one in name)
    canonical = b"".join(part.public_bytes()[2:] for part in parts)  # each is under 128 bytes
    return hashlib.sha1(canonical, usedforsecurity=False).digest()[3::-1].hex()
