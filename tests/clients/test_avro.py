"""Confluent's Avro serialiser and deserialiser on either side of a job."""

import json
import random
import subprocess
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from conftest import TRIFT, free_address, is_ready, issue_certificates

TOKEN = "t" * 16
AVRO = "'connector' = 'kafka', 'format' = 'avro-confluent'"


def eventually(probe, wanted=True):
    deadline = time.monotonic() + 120
    while (found := probe()) != wanted:
        assert time.monotonic() < deadline, found
        time.sleep(0.1)


def record(name, **fields):
    listed = [
        {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) and kind[0] == "null" else {})
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


class Server:
    """One process, which can be killed and started again."""

    def __init__(self, stack, home, role, *flags):
        self.http, self.kafka = free_address(), free_address()
        self.command = [TRIFT, role, f"--data-dir={home / self.http.split(':')[1]}", f"--http-addr={self.http}", *flags]
        self.command += [f"--kafka-addr={self.kafka}"] if role != "processor" else []
        self.start()
        stack.callback(self.kill)

    def start(self):
        self.process = subprocess.Popen(self.command)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ready(self):
        eventually(lambda: is_ready(self.http))
        return self

    def call(self, path, sql=None):
        request = urllib.request.Request(f"http://{self.http}{path}", sql and sql.encode(), method=sql and "PUT")
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return answer.status, json.load(answer)
        except urllib.error.HTTPError as answer:
            return answer.code, json.load(answer)

    def deploy(self, job, sql):
        status, answer = self.call(f"/v1/jobs/{job}", sql)
        assert status in (200, 201), answer

    def job(self, job):
        return self.call(f"/v1/jobs/{job}")[1]

    def rows(self, job, view):
        return self.call(f"/v1/jobs/{job}/views/{view}")[1].get("rows")

    def await_error(self, job, *parts):
        def error():
            found = self.job(job).get("error") or ""
            return all(part in found for part in parts) or found

        eventually(error)


class Topics:
    """Confluent's clients, for some brokers and a registry."""

    def __init__(self, kafka, registry):
        self.kafka, self.registry = kafka, SchemaRegistryClient(registry)
        self.producer = Producer({"bootstrap.servers": kafka})

    def encode(self, topic, schema, value, field=MessageField.VALUE):
        serialise = AvroSerializer(self.registry, schema if isinstance(schema, Schema) else json.dumps(schema))
        return serialise(value, SerializationContext(topic, field))

    def decode(self, topic, data, field=MessageField.VALUE):
        return AvroDeserializer(self.registry)(data, SerializationContext(topic, field))

    def send(self, topic, *values, key=None):
        for value in values:
            self.producer.produce(topic, value, key, partition=0)
        assert self.producer.flush(60) == 0

    def messages(self, topic):
        settings = {"group.id": str(uuid.uuid4()), "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": self.kafka, "topic.metadata.refresh.interval.ms": 500} | settings)
        consumer.subscribe([topic])
        deadline = time.monotonic() + 120
        try:
            while True:
                assert time.monotonic() < deadline, f"{topic} lacks a record"
                if (message := consumer.poll(0.2)) is not None and not message.error():
                    yield message
        finally:
            consumer.close()

    def take(self, topic, count):
        return [message for _, message in zip(range(count), self.messages(topic), strict=False)]


@pytest.fixture(scope="module", params=["dev", "apart"])
def trift(request, tmp_path_factory):
    """A processor, and clients that use the built-in registry."""
    home = tmp_path_factory.mktemp("avro")
    with ExitStack() as stack:
        broker = processor = Server(stack, home, "dev" if request.param == "dev" else "broker").ready()
        if request.param == "apart":
            processor = Server(stack, home, "processor", f"--brokers={broker.kafka}").ready()
        yield processor, Topics(broker.kafka, {"url": f"http://{broker.http}"}), broker.http


@pytest.fixture
def stack():
    with ExitStack() as processes:
        yield processes


def test_records_pass_through_a_job_across_a_schema_change(trift):
    processor, topics, registry = trift
    money = {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}
    instant = {"type": "long", "logicalType": "timestamp-micros"}
    at = datetime(2026, 1, 31, 23, 59, 1, 250_000, UTC)
    first = record("Order", id="int", total=money, placed=instant, tags={"type": "array", "items": "string"})
    order = {"id": 1, "total": Decimal("-7.50"), "placed": at, "tags": ["a", "é"]}
    topics.send("orders", topics.encode("orders", first, order))
    processor.deploy(
        "shop",
        f"""CREATE TABLE orders (id BIGINT, total DECIMAL(8, 2), placed TIMESTAMP(3), tags ARRAY<STRING>,
              place ROW<city STRING>)
            WITH ({AVRO}, 'topic' = 'orders', 'avro-confluent.url' = 'http://localhost:{registry.split(":")[1]}/');
            CREATE TABLE copies WITH ({AVRO}, 'topic' = 'copies') AS SELECT * FROM orders;""",
    )
    assert topics.decode("copies", topics.take("copies", 1)[0].value()) == order | {"place": None}

    topics.registry.register_schema("geo/place", Schema(json.dumps(record("geo.Place", city="string"))))
    second = record(
        "Order", place=["null", "geo.Place"], placed=instant, note=["null", "string"], total=money, id="long"
    )
    second = Schema(json.dumps(second), references=[SchemaReference("geo.Place", "geo/place", 1)])
    later = {"id": 2**40, "total": Decimal("0.01"), "placed": at, "place": {"city": "Oslo"}}
    values = [
        topics.encode("orders", second, later | {"note": "x"}),
        b'{"id": 3}',
        topics.encode("orders", first, order),
    ]
    topics.send("orders", *values)
    copies = [topics.decode("copies", message.value()) for message in topics.take("copies", 3)]
    assert copies[1:] == [later | {"tags": None}, order | {"place": None}]
    [letter] = topics.take("shop.dead-letters", 1)
    assert "magic byte" in json.loads(letter.value())["reason"]


def test_keys_and_deletions_pass_through_upsert_tables(trift):
    processor, topics, _ = trift
    upsert = "'connector' = 'upsert-kafka', 'key.format' = 'avro-confluent', 'value.format' = 'avro-confluent'"
    columns = "(sku STRING PRIMARY KEY NOT ENFORCED, n INT)"
    key = topics.encode("stock", record("Key", sku="string"), {"sku": "lamp"}, MessageField.KEY)
    topics.send("stock", topics.encode("stock", record("Stock", n="int"), {"n": 4}), key=key)
    processor.deploy(
        "stock",
        f"""CREATE TABLE stock {columns} WITH ({upsert}, 'topic' = 'stock', 'value.fields-include' = 'EXCEPT_KEY');
            CREATE TABLE twice {columns} WITH ({upsert}, 'topic' = 'twice', 'value.avro-confluent.subject' = 'a b/c');
            INSERT INTO twice SELECT sku, 2 * n FROM stock;""",
    )
    messages = topics.messages("twice")
    added = next(messages)
    assert topics.decode("twice", added.key(), MessageField.KEY) == {"sku": "lamp"}
    assert topics.decode("twice", added.value()) == {"sku": "lamp", "n": 8}
    assert {"twice-key", "a b/c"} <= set(topics.registry.get_subjects())
    topics.send("stock", None, key=key)
    deleted = next(messages)
    assert (deleted.key(), deleted.value()) == (added.key(), None)


def test_an_incompatible_sink_fails_until_the_registry_takes_its_schema(trift):
    processor, topics, _ = trift
    topics.registry.register_schema("strict-value", Schema(json.dumps(record("Other", n="string"))))
    numbers = "CREATE TABLE one (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '1');"
    sink = f"CREATE TABLE s (n INT) WITH ({AVRO}, 'topic' = 'strict'); INSERT INTO s SELECT 5 FROM one;"
    processor.deploy("strict", numbers + sink)
    processor.await_error("strict", "strict-value", "409", "compatible")
    topics.registry.set_compatibility("strict-value", "NONE")
    assert topics.decode("strict", topics.take("strict", 1)[0].value()) == {"n": 5}


def test_a_table_cannot_name_a_registry_that_the_operator_has_not(trift, stack):
    processor, _, registry = trift
    stranger = Relay(stack, registry)
    for url in [stranger.url, f"http://{registry},{stranger.url}", f"http://{registry}/v1"]:
        table = f"\n  CREATE TABLE t (n INT) WITH ({AVRO}, 'topic' = 't', 'avro-confluent.url' = '{url}');"
        status, problem = processor.call("/v1/jobs/stray", table + "CREATE MATERIALIZED VIEW v AS SELECT n FROM t")
        assert (status, problem["line"], problem["column"]) == (400, 2, 3)
        assert "--schema-registry" in problem["detail"]
    assert stranger.paths == []


def test_two_debezium_tables_joined_and_summed_equal_a_recomputation(trift):
    processor, topics, _ = trift
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    micros = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    images = {
        "people": record("Value", id="int", city="string"),
        "sales": record("Value", id="int", person="int", amount=amount, sold=micros),
    }
    source = record("io.debezium.connector.postgresql.Source", db="string", table="string", lsn=["null", "long"])
    tables, chance = {"people": {}, "sales": {}}, random.Random(7)
    serialisers = {
        name: AvroSerializer(
            topics.registry,
            json.dumps(
                record(
                    f"db.{name}.Envelope", before=["null", image], after=["null", "Value"], source=source, op="string"
                )
            ),
        )
        for name, image in images.items()
    }

    def change():
        name = chance.choice(list(tables))
        key = chance.randrange(8 if name == "people" else 40)
        before, after = tables[name].pop(key, None), {"id": key, "city": chance.choice("abcd")}
        if name == "sales":
            cents, sold = Decimal(chance.randrange(-999, 9999)) / 100, chance.randrange(60) * 10**6
            after = {"id": key, "person": chance.randrange(8), "amount": cents, "sold": sold}
        op = chance.choice("uud" if before else "cr")
        tables[name] |= {} if op == "d" else {key: after}
        envelope = {"before": before, "after": tables[name].get(key), "source": {"db": "db", "table": name}, "op": op}
        value = serialisers[name](envelope, SerializationContext(name, MessageField.VALUE))
        for message in [value, None] if op == "d" else [value]:
            topics.producer.produce(name, message, str(key))

    def recomputed():
        totals = {}
        for sale in tables["sales"].values():
            if person := tables["people"].get(sale["person"]):
                cents, second = totals.get(person["city"], (0, 0))
                totals[person["city"]] = (cents + int(sale["amount"] * 100), max(second, sale["sold"] // 10**6))
        return {(city, *total) for city, total in totals.items()}

    changes = "'connector' = 'kafka', 'format' = 'debezium-avro-confluent'"
    processor.deploy(
        "cdc",
        f"""CREATE TABLE people (id INT, city STRING) WITH ({changes}, 'topic' = 'people');
            CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, person INT, amount DECIMAL(9, 2), sold TIMESTAMP(6),
              origin STRING METADATA FROM 'value.source.table' VIRTUAL) WITH ({changes}, 'topic' = 'sales');
            CREATE MATERIALIZED VIEW totals AS
              SELECT city, CAST(SUM(amount) * 100 AS BIGINT) AS cents, MAX(EXTRACT(SECOND FROM sold)) AS latest
              FROM sales JOIN people ON person = people.id WHERE origin = 'sales' GROUP BY city;
            CREATE TABLE totals_out WITH ({changes}, 'topic' = 'totals') AS SELECT * FROM totals;""",
    )
    for _ in range(3):
        for _ in range(300):
            change()
        assert topics.producer.flush(60) == 0
        eventually(lambda: {tuple(row.values()) for row in processor.rows("cdc", "totals") or []}, recomputed())
    written = Counter()
    for message in topics.messages("totals"):
        envelope = topics.decode("totals", message.value())
        written[tuple((envelope["after"] or envelope["before"]).values())] += {"c": 1, "d": -1}[envelope["op"]]
        if written == Counter(recomputed()):
            break
    assert processor.job("cdc")["dead_letters"] == 0


SUM = f"""CREATE TABLE t (n INT) WITH ({AVRO}, 'topic' = 'numbers');
          CREATE MATERIALIZED VIEW v AS SELECT SUM(n) AS total FROM t;"""


def test_an_outside_registry_that_refuses_or_is_down_loses_nothing(stack, tmp_path):
    issue_certificates(tmp_path)
    tokens, login, authority = tmp_path / "tokens", tmp_path / "login", tmp_path / "ca.crt"
    tokens.write_text(TOKEN)
    login.write_text("me:hunter2\n")
    tls = ["--http-tls", f"--tls-cert={tmp_path / 'broker.crt'}", f"--tls-key={tmp_path / 'broker.key'}"]
    outside = Server(stack, tmp_path, "broker", f"--http-admin-token-file={tokens}", *tls)
    url = f"https://{outside.http}"
    flags = [f"--schema-registry={url}", f"--schema-registry-auth-file={login}", f"--tls-ca={authority}"]
    dev = Server(stack, tmp_path, "dev", *flags).ready()
    eventually(lambda: subprocess.run(["curl", "-sf", "--cacert", authority, f"{url}/readyz"]).returncode, 0)
    topics = Topics(dev.kafka, {"url": url, "basic.auth.user.info": f"me:{TOKEN}", "ssl.ca.location": str(authority)})
    one = topics.encode("numbers", record("N", n="int"), {"n": 1})
    ten = topics.encode("numbers", record("N", n="long"), {"n": 10})

    topics.send("numbers", one)
    dev.deploy("sum", SUM)
    dev.await_error("sum", "401", "--schema-registry-auth-file")
    assert "hunter2" not in json.dumps(dev.job("sum"))
    login.write_text(f"me:{TOKEN}\n")
    eventually(lambda: dev.rows("sum", "v"), [{"total": 1}])

    outside.kill()
    topics.send("numbers", one)
    eventually(lambda: dev.rows("sum", "v"), [{"total": 2}])
    topics.send("numbers", one, ten, one)
    dev.await_error("sum", "cannot reach the schema registry", url)
    outside.start()
    eventually(lambda: dev.rows("sum", "v"), [{"total": 14}])
    assert dev.job("sum")["dead_letters"] == 0


class Relay:
    """Stands before a registry and notes each GET. With a `fault`, it answers with that status instead."""

    def __init__(self, stack, registry):
        self.paths, self.fault, relay = [], None, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                relay.paths.append(self.path)
                try:
                    answer = urllib.request.urlopen(f"http://{registry}{self.path}", timeout=60)
                except urllib.error.HTTPError as refusal:
                    answer = refusal
                with answer:
                    status, body = (relay.fault, b"<html>") if relay.fault else (answer.status, answer.read())
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}"


def test_unknown_ids_cost_few_requests_and_count_once_they_are_registered(stack, tmp_path):
    broker = Server(stack, tmp_path, "broker").ready()
    relay, down = Relay(stack, broker.http), Relay(stack, broker.http)
    relay.fault, down.fault = 404, 503
    flags = [f"--brokers={broker.kafka}", f"--schema-registry={relay.url}", f"--schema-registry={down.url}"]
    processor = Server(stack, tmp_path, "processor", *flags).ready()
    topics = Topics(broker.kafka, {"url": f"http://{broker.http}"})
    strays = [b"\0" + number.to_bytes(4) + b"\2" for number in range(1, 1001)]
    topics.send("numbers", *strays)
    processor.deploy("sum", SUM.replace("'topic'", f"'avro-confluent.url' = '{down.url},{relay.url}', 'topic'"))
    processor.await_error("sum", "404")
    relay.paths, relay.fault = [], None
    eventually(lambda: processor.job("sum")["dead_letters"], 1000)
    assert "no schema 1:" in json.loads(topics.take("sum.dead-letters", 1)[0].value())["reason"]

    assert topics.encode("numbers", record("N", n="int"), {"n": 1}) == strays[0]
    topics.send("numbers", *strays)
    eventually(lambda: processor.job("sum")["dead_letters"], 1999)
    eventually(lambda: processor.rows("sum", "v"), [{"total": 1}])
    assert len(relay.paths) < 100
