"""The schema registry of three brokers with tokens, under confluent-kafka's client and serialisers."""

import json

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

TOKENS = {"admin": "a-token-that-may-write", "read": "a-token-that-may-only-read"}
ID = {"name": "id", "type": "long"}
NOTE = {"name": "note", "type": "string", "default": "none"}


def record(name, *fields, references=(), **attributes):
    text = json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields, **attributes}, indent=2)
    return Schema(text, "AVRO", list(references))


@pytest.fixture(scope="module")
def connect(start_cluster, tmp_path_factory):
    """Each client is new, so that it has nothing cached, and talks to the next broker."""
    folder = tmp_path_factory.mktemp("tokens")
    for role, token in TOKENS.items():
        (folder / role).write_text(token)
    flags = [f"--http-{role}-token-file={folder / role}" for role in TOKENS]
    admin = AdminClient({"bootstrap.servers": ",".join(start_cluster(flags, flags, flags))})
    urls = []
    for node in "123":
        (settings,) = admin.describe_configs([ConfigResource(ResourceType.BROKER, node)]).values()
        urls.append(settings.result(60)["schema.registry.url"].value)
    assert len(set(urls)) == 3

    def client(role="admin"):
        urls.append(urls.pop(0))
        return SchemaRegistryClient({"url": urls[0], "basic.auth.user.info": f"any:{TOKENS.get(role, role)}"})

    return client


def refusal(call, *arguments, **options):
    with pytest.raises(SchemaRegistryError) as caught:
        call(*arguments, **options)
    return caught.value


def test_serialisers_work_across_a_schema_change(connect):
    context, first, second = SerializationContext("orders", MessageField.VALUE), record("O", ID), record("O", ID, NOTE)
    old = AvroSerializer(connect(), first)({"id": 1}, context)
    new = AvroSerializer(connect(), second)({"id": 2, "note": "new"}, context)
    read = AvroDeserializer(connect("read"), second)
    assert [read(old, context), read(new, context)] == [{"id": 1, "note": "none"}, {"id": 2, "note": "new"}]
    for options in [{}, {"use.latest.version": True}]:
        write = AvroSerializer(connect("read"), second, conf={"auto.register.schemas": False, **options})
        assert write({"id": 2, "note": "new"}, context) == new

    breaking = record("O", ID, {"name": "price", "type": "double"})
    assert not connect("read").test_compatibility("orders-value", breaking)
    assert connect("read").test_compatibility_all_versions("orders-value", first)
    error = refusal(connect().register_schema, "orders-value", breaking)
    assert error.error_code == 409 and "`price`" in error.error_message
    assert connect().get_versions("orders-value") == [1, 2]


def test_references_are_followed(connect):
    connect().register_schema("customer", record("Customer", ID))
    reference = SchemaReference("shop.Customer", "customer", 1)
    visit = record("Visit", {"name": "by", "type": "shop.Customer"}, references=[reference])
    context = SerializationContext("visits", MessageField.VALUE)
    written = AvroSerializer(connect(), visit)({"by": {"id": 7}}, context)
    assert AvroDeserializer(connect())(written, context) == {"by": {"id": 7}}
    assert connect().get_referenced_by("customer", 1) == [int.from_bytes(written[1:5])]
    assert refusal(connect().delete_subject, "customer").error_code == 42206


def test_subjects_are_listed_and_deleted(connect):
    schema = record("Item", ID)
    number = connect().register_schema("items/a", schema)
    assert connect().register_schema("items/b", schema) == number
    assert connect().get_subjects(subject_prefix="items/") == ["items/a", "items/b"]
    assert connect().get_subjects_by_schema_id(number, offset=1) == ["items/b"]
    assert [it.version for it in connect().get_schema_versions(number)] == [1, 1]
    assert refusal(connect().delete_subject, "items/a", permanent=True).error_code == 40405
    assert (connect().delete_subject("items/a"), connect().delete_version("items/b", 1)) == ([1], 1)
    assert refusal(connect().get_latest_version, "items/a").error_code == 40401
    assert connect().get_subjects(subject_prefix="items/", deleted_only=True) == ["items/a", "items/b"]
    assert connect().get_version("items/a", 1, deleted=True).schema_id == number
    assert json.loads(connect().get_schema(number).schema_str) == json.loads(schema.schema_str)
    for subject in ["items/a", "items/b"]:
        assert connect().delete_subject(subject, permanent=True) == [1]
    assert refusal(connect().get_schema, number).error_code == 40403
    assert connect().register_schema("items/a", schema) > number


def test_settings_and_normalising(connect):
    assert (connect().get_compatibility(), connect().get_global_mode()) == ("BACKWARD", "READWRITE")
    assert refusal(connect().get_compatibility, "tagged").error_code == 40408
    connect().set_compatibility("tagged", "full")
    assert connect().get_compatibility("tagged") == "FULL"
    assert connect().delete_config("tagged").compatibility_level == "FULL"

    number = connect().register_schema("tagged", record("T", b=1, a=2), normalize_schemas=True)
    assert connect().lookup_schema("tagged", record("T", b=1, a=2), normalize_schemas=True).schema_id == number
    assert refusal(connect().lookup_schema, "tagged", record("T", b=1, a=2)).error_code == 40403
    assert connect().update_mode("tagged", "READONLY") == "READONLY"
    assert refusal(connect().delete_subject, "tagged").error_code == 42205


def test_tokens_and_other_schema_types(connect):
    assert refusal(connect("a-token-that-is-unknown").get_subjects).error_code == 401
    assert refusal(connect("read").register_schema, "s", record("R")).error_code == 403
    assert connect("read").get_schema_types() == ["AVRO"]
    assert "JSON is not supported" in refusal(connect().register_schema, "s", Schema("{}", "JSON")).error_message
