"""Three brokers with TLS everywhere, under librdkafka (new, and old through kcat) and kafka-python."""

import subprocess
import time

import kafka
import pytest
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from conftest import free_address, issue_certificates

PASSWORD = "a,b=c"
RECORDS = [b"%06d" % number * 5000 for number in range(90)]


class Secured:
    """Bob, by password, and Ann, by certificate, may do anything whose name starts with `app`."""

    def __init__(self, folder, start_cluster):
        self.folder, self.mutual = folder, [free_address() for _ in range(3)]
        issue_certificates(folder)
        (folder / "password").write_text(PASSWORD)
        (folder / "secret").write_text("known to the brokers only")
        files = {"tls-cert": "broker.crt", "tls-key": "broker.key", "tls-ca": "ca.crt"}
        files |= {"admin-password-file": "password", "cluster-secret-file": "secret"}
        flags = ["--kafka-security=sasl-tls", "--raft-tls", *(f"--{flag}={folder / it}" for flag, it in files.items())]
        self.sasl = start_cluster(*([*flags, f"--listener=mutual={it},security=mutual-tls"] for it in self.mutual))

        admin = AdminClient(self.login("admin"))
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        acls = [
            AclBinding(kind, "app", ResourcePatternType.PREFIXED, user, "*", AclOperation.ALL, AclPermissionType.ALLOW)
            for kind in [ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID]
            for user in ["User:bob", "User:CN=ann,O=Example"]
        ]
        for futures in [
            admin.create_topics([NewTopic("app-data", 3), NewTopic("private", 1)]),
            admin.alter_user_scram_credentials([UserScramCredentialUpsertion("bob", credential, PASSWORD.encode())]),
            admin.create_acls(acls),
        ]:
            for future in futures.values():
                future.result(60)

        writer = Producer(self.login("bob") | {"transactional.id": "app-writer"})
        writer.init_transactions(60)
        writer.begin_transaction()
        for number, record in enumerate(RECORDS):
            writer.produce("app-data", record, partition=number % 3)
        writer.commit_transaction(60)

    def login(self, user, mechanism="SCRAM-SHA-512", password=PASSWORD):
        return {
            "bootstrap.servers": ",".join(self.sasl),
            "security.protocol": "sasl_ssl",
            "ssl.ca.location": str(self.folder / "ca.crt"),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }


@pytest.fixture(scope="module")
def secured(tmp_path_factory, start_cluster):
    return Secured(tmp_path_factory.mktemp("secrets"), start_cluster)


def test_a_user_sees_and_writes_only_its_own_topics(secured):
    client, errors = Producer(secured.login("bob", "PLAIN")), []
    assert list(client.list_topics(timeout=60).topics) == ["app-data"]
    client.produce("private", b"x", on_delivery=lambda error, _: errors.append(error.code()))
    client.flush(60)
    assert errors == [KafkaError.TOPIC_AUTHORIZATION_FAILED]


def test_a_certificates_pattern_matches_only_its_own_topics(secured):
    files = {"ssl.ca.location": "ca.crt", "ssl.certificate.location": "ann.crt", "ssl.key.location": "ann.key"}
    reader = Consumer(
        {"bootstrap.servers": secured.mutual[0], "security.protocol": "ssl", "auto.offset.reset": "earliest"}
        | {"group.id": "app-ann", "group.protocol": "consumer"}
        | {key: str(secured.folder / name) for key, name in files.items()}
    )
    reader.subscribe(["^.*"])
    read, deadline = [], time.monotonic() + 60
    while len(read) < len(RECORDS) and time.monotonic() < deadline:
        read += [message.value() for message in reader.consume(100, 0.2)]
    assert sorted(read) == RECORDS
    assert {partition.topic for partition in reader.assignment()} == {"app-data"}
    reader.close()


def test_kafka_python_logs_in(secured):
    reader = kafka.KafkaConsumer(
        "app-data",
        bootstrap_servers=secured.sasl,
        security_protocol="SASL_SSL",
        ssl_cafile=str(secured.folder / "ca.crt"),
        sasl_mechanism="SCRAM-SHA-512",
        sasl_plain_username="bob",
        sasl_plain_password=PASSWORD,
        group_id="app-python",
        auto_offset_reset="earliest",
        consumer_timeout_ms=60_000,
    )
    assert sorted(next(reader).value for _ in RECORDS) == RECORDS
    reader.close()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_kcat_is_admitted_with_the_right_password_and_no_other(secured, mechanism):
    def kcat(password, *arguments):
        settings = [f"-X{key}={value}" for key, value in secured.login("admin", mechanism, password).items()]
        return subprocess.run(["kcat", *settings, *arguments], capture_output=True, timeout=60)

    assert sorted(kcat(PASSWORD, "-C", "-e", "-q", "-t", "app-data").stdout.splitlines()) == RECORDS
    refused = kcat("wrong", "-L", "-m", "4")
    assert refused.returncode != 0 and b"the user name or the password is wrong" in refused.stderr
