"""Three brokers on loopback, set up as the suite expects Kafka to be."""

import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka.admin import AclOperation, AclPermissionType, AdminClient, ConfigResource, ResourceType

from stand_ins import PATIENCE_S, acl, wait

NODES = (1, 2, 3)
# The brokers of this name make the anonymous user a superuser.
WITHOUT_ACLS = "without-acls"
PASSWORD = "only-for-the-suite"
# The first is `--kafka-addr`.
LISTENERS = ("plaintext", "tls", "mutual-tls", "sasl-tls")

# Below the range of outgoing connections.
PORTS = iter(random.sample(range(21_000, 23_000), 2_000))

Settings = dict[str, str]


def free_address() -> str:
    while True:
        port = next(PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"


def is_ready(http: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://{http}/readyz", timeout=5):
        return True
    return False


def issue_secrets(folder: Path) -> Settings:
    """Returns the variables by which the suite finds each form of the client's certificate."""

    def openssl(arguments: str) -> None:
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)

    folder.mkdir()
    (folder / "password").write_text(PASSWORD)
    request = "req -x509 -newkey rsa:2048 -nodes"
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, signature in [("ca", ""), ("other-ca", ""), ("broker", signed), ("client", signed)]:
        openssl(f"{request} {signature} -keyout {name}.key -out {name}.pem -subj /CN={name}")
    for name in ["ca", "client"]:
        openssl(f"x509 -in {name}.pem -outform der -out {name}.der")
    openssl("pkey -in client.key -outform der -out client.key.der")
    openssl(
        f"pkcs12 -export -in client.pem -inkey client.key -certfile ca.pem -out client.p12 -passout pass:{PASSWORD}"
    )
    (folder / "cas.pem").write_text("".join((folder / name).read_text() for name in ["other-ca.pem", "ca.pem"]))
    files = {"pkcs": "client.p12", "pub_der": "client.der", "pub_pem": "client.pem", "priv_der": "client.key.der"}
    files |= {"priv_pem": "client.key", "ca_der": "ca.der", "all_cas_pem": "cas.pem"}
    return {f"SSL_{form}": str(folder / name) for form, name in files.items()} | {"SSL_password": PASSWORD}


class Cluster:
    def __init__(self, secrets: Path) -> None:
        self.secrets = secrets
        self.addresses = {kind: {node: free_address() for node in NODES} for kind in [*LISTENERS, "raft", "http"]}
        self.processes: list[subprocess.Popen[bytes]] = []

    def flags(self, node: int) -> list[str]:
        at = {kind: addresses[node] for kind, addresses in self.addresses.items()}
        files = {"tls-cert": "broker.pem", "tls-key": "broker.key", "tls-ca": "ca.pem"}
        return [
            *(f"--node-id={node}", f"--kafka-addr={at['plaintext']}", f"--http-addr={at['http']}"),
            f"--raft-addr={at['raft']}",
            "--peers=" + ",".join(f"{peer}={address}" for peer, address in self.addresses["raft"].items()),
            *(f"--listener={kind}={at[kind]},security={kind}" for kind in LISTENERS[1:]),
            *(f"--{flag}={self.secrets / name}" for flag, name in files.items()),
            f"--admin-password-file={self.secrets / 'password'}",
            "--default-partitions=4",
        ]

    def client_settings(self, listener: str) -> Settings:
        settings = {"bootstrap.servers": ",".join(self.addresses[listener].values())}
        if listener != "plaintext":
            files = {"ca": "ca.pem", "certificate": "client.pem", "key": "client.key"}
            settings |= {f"ssl.{part}.location": str(self.secrets / name) for part, name in files.items()}
            settings |= {"security.protocol": "ssl", "ssl.key.password": PASSWORD}
        if listener == "sasl-tls":
            settings |= {"security.protocol": "sasl_ssl", "sasl.mechanism": "SCRAM-SHA-256"}
            settings |= {"sasl.username": "admin", "sasl.password": PASSWORD}
        return settings

    def is_whole(self) -> bool:
        return all(process.poll() is None for process in self.processes)

    def act_as_kafka(self, needs_acls: bool) -> None:
        # The suite expects Kafka's `allow.everyone.if.no.acl.found`, and then adds denials.
        resources = [(kind, "*") for kind in [ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID]]
        acls = [
            acl(kind, name, user, AclOperation.ALL, AclPermissionType.ALLOW)
            for kind, name in [*resources, (ResourceType.BROKER, "kafka-cluster")]
            for user in ["User:ANONYMOUS", "User:CN=client"]
        ]
        admin = AdminClient({**self.client_settings("sasl-tls")})
        if needs_acls:
            wait(admin.create_acls(acls))
        # Kafka's default. Tests start two consumers, and expect them in one generation.
        delay = {"group.initial.rebalance.delay.ms": "3000"}
        for node in NODES:
            wait(admin.alter_configs([ConfigResource(ResourceType.BROKER, str(node), delay)]))


@contextmanager
def cluster(binary: Path, folder: Path, scenario: str, environment: Settings) -> Iterator[Cluster]:
    brokers = Cluster(folder / "secrets")
    with ExitStack() as running:
        for node in NODES:
            home = running.enter_context(tempfile.TemporaryDirectory(prefix="trift-suite-"))
            command = [str(binary.resolve()), "broker", f"--data-dir={home}", *brokers.flags(node)]
            command.append(f"--auto-create-topics={str(scenario != 'noautocreate').lower()}")
            command += ["--super-user=ANONYMOUS"] if scenario == WITHOUT_ACLS else []
            log = running.enter_context((folder / f"broker-{scenario}-{node}.log").open("w"))
            process = running.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            running.callback(process.kill)
            brokers.processes.append(process)
        deadline = time.monotonic() + PATIENCE_S
        while not all(map(is_ready, brokers.addresses["http"].values())):
            if time.monotonic() > deadline or not brokers.is_whole():
                sys.exit(f"The brokers did not start. Their logs are in {folder}")
            time.sleep(0.1)
        brokers.act_as_kafka(needs_acls=scenario != WITHOUT_ACLS)
        yield brokers
