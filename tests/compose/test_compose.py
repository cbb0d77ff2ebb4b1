"""The compose files, used as their documentation says, with faults."""

import json
import random
import ssl
import subprocess
from collections import Counter
from http.client import HTTPException
from ipaddress import ip_address

import pytest
from compose_project import DOCKER_FOLDER, PATIENCE_SECONDS, docker, eventually, inspect, log, run
from confluent_kafka import Producer

CLICKS = """CREATE TABLE clicks (page STRING, n BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
CREATE MATERIALIZED VIEW totals AS SELECT page, SUM(n) AS total FROM clicks GROUP BY page;
"""
COUNTS = "CREATE MATERIALIZED VIEW counts AS SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;\n"
SCHEMA = json.dumps({"schema": '"string"'})


class Clicks:
    """Writes clicks, and knows what the job must make of them."""

    def __init__(self, project, **security):
        self.project, self.random = project, random.Random(8)
        self.totals, self.counts, self.failures = Counter(), Counter(), []
        self.settings = {"bootstrap.servers": project.brokers, "enable.idempotence": True, "log_level": 0, **security}

    def make(self):
        for _ in range(200):
            page, n = f"page-{self.random.randrange(20)}", self.random.randrange(1, 1_000_000)
            self.totals[page] += n
            self.counts[page] += 1
            yield json.dumps({"page": page, "n": n})

    def send_from_host(self):
        producer = Producer(self.settings)
        for number, click in enumerate(self.make()):
            producer.produce("clicks", click, str(number), on_delivery=lambda error, _: self.failures.append(error))
        assert producer.flush(PATIENCE_SECONDS) == 0 and not any(self.failures)

    def send_from_container(self, brokers):
        container = ["--rm", "--interactive", f"--network={self.project.network}", "--dns=127.0.0.1"]
        command = ["produce", "clicks", f"--brokers={brokers}"]
        docker("run", *container, self.project.image, *command, input="\n".join(self.make()))

    def check(self):
        eventually(lambda: self.project.view("site", "totals", "page", "total"), self.totals)


def highest_address_first(project, containers):
    """Docker hands out the lowest free address, so two that come back in this order swap theirs."""
    return sorted(containers, key=lambda container: ip_address(project.address(container)), reverse=True)


def check_confinement(project):
    data_folders = []
    for container in map(inspect, project.containers()):
        assert container["Config"]["User"] == "10001:10001"
        assert {it["HostIp"] for port in container["NetworkSettings"]["Ports"].values() for it in port or []} <= {
            "127.0.0.1"
        }
        data_folders += [mount["Source"] for mount in container["Mounts"] if mount["Destination"] == "/var/lib/trift"]
    assert len(set(data_folders)) == len(project.containers())
    assert "sized for CPUs: 1, memory: 1024 MiB" in log(project.containers("broker-1")[0])
    assert "sized for CPUs: 1, memory: 768 MiB" in log(project.containers("processor")[0])


def check_generated_orders(project):
    project.compose("stop", "generator")
    text = run("kcat", "-Cqe", "-b", project.brokers, "-t", "orders")
    revenue = Counter()
    for order in map(json.loads, text.splitlines()):
        revenue[order["product"]] += order["cents"]
    assert revenue
    eventually(lambda: project.view("cafe", "product_totals", "product", "revenue_cents"), revenue)


def test_the_cluster_gives_exact_results_through_edits_faults_and_scaling(project):
    project.up("compose.yaml")
    clicks, processors = Clicks(project), project.containers("processor")
    assert len(processors) == 2
    project.write_job("site", CLICKS)
    clicks.send_from_host()
    clicks.send_from_container("broker-2:9092")
    clicks.check()
    project.await_processors()
    check_confinement(project)
    registered = project.get("/subjects/s/versions", method="POST", body=SCHEMA, port=project.registry_ports[0])
    assert project.get(f"/schemas/ids/{registered['id']}", port=project.registry_ports[2])["schema"] == '"string"'

    project.write_job("site", CLICKS + COUNTS.replace("COUNT(*)", "COUNT(nothing)"))
    eventually(lambda: "/jobs/site.sql, line 4" in " ".join(project.get("/v1/jobs/site")["notices"]))
    project.write_job("site", CLICKS + COUNTS)
    eventually(lambda: project.view("site", "counts", "page", "clicks"), clicks.counts)
    project.await_health()

    # The processor that the gateway is using.
    served_by = log(project.containers("gateway")[0]).rsplit("passing connections to ", 1)[1].split(":")[0]
    (processor,) = [it for it in processors if project.address(it) == served_by]
    victims = highest_address_first(project, [processor, *project.containers("broker-1")])
    clicks.send_from_host()
    docker("kill", *victims)
    clicks.send_from_host()
    clicks.check()
    for container in victims:
        docker("start", container)
    assert project.address(processor) != served_by
    project.await_processors()
    project.await_health()

    (broker,) = project.containers("broker-2")
    victims, former = highest_address_first(project, [processor, broker]), project.address(processor)
    clicks.send_from_host()
    for container in victims:
        docker("network", "disconnect", project.network, container)
    clicks.send_from_container("broker-1:9092,broker-3:9092")
    clicks.check()
    for container in victims:
        alias = "broker-2" if container == broker else "processor"
        docker("network", "connect", f"--alias={alias}", project.network, container)
    assert project.address(processor) != former
    project.await_processors()
    eventually(lambda: project.request("/readyz", port=project.registry_ports[1])[0], 200)

    project.compose("up", "--detach", "--no-build", "--no-recreate", "--no-deps", "--scale", "processor=4", "processor")
    assert len(project.containers("processor")) == 4
    clicks.send_from_host()
    project.await_processors()
    clicks.check()
    eventually(lambda: project.view("site", "counts", "page", "clicks"), clicks.counts)
    check_generated_orders(project)
    project.await_health()

    project.compose("stop")
    for container in map(inspect, project.containers()):
        assert (container["State"]["ExitCode"], container["RestartCount"]) == (0, 0), container["Name"]


def test_with_tls_every_port_asks_for_credentials(project):
    run(DOCKER_FOLDER / "make-secrets", project.secrets)
    project.up("compose.yaml", "compose.tls.yaml")
    authority = project.secrets / "ca.crt"
    password, admin_token, read_token = (
        (project.secrets / name).read_text().strip() for name in ["admin.password", "admin.token", "read.token"]
    )
    for container in map(inspect, project.containers()):
        assert "TRIFT_INSECURE=true" not in container["Config"]["Env"]

    login = {"security.protocol": "sasl_ssl", "ssl.ca.location": str(authority), "sasl.mechanism": "SCRAM-SHA-256"}
    clicks = Clicks(project, **login, **{"sasl.username": "admin", "sasl.password": password})
    project.tls, project.token = ssl.create_default_context(cafile=authority), read_token
    project.write_job("site", CLICKS)
    clicks.send_from_host()
    clicks.check()
    project.await_processors()
    eventually(lambda: project.view("cafe", "product_totals", "product", "sold") != {})
    project.await_health()

    registry = project.registry_ports[0]
    assert project.request("/v1/jobs/site/pause", "POST")[0] == 403
    project.token = admin_token
    assert project.request("/subjects/s/versions", "POST", SCHEMA, registry)[0] == 200
    project.token = None
    assert project.request("/v1/jobs")[0] == project.request("/subjects", port=registry)[0] == 401
    project.tls = None
    with pytest.raises((OSError, HTTPException)):
        project.request("/readyz")

    def refusal(*flags):
        mount = f"--volume={authority}:/ca.crt:ro"
        command = ["docker", "run", "--rm", f"--network={project.network}", mount, project.image, "cluster", "status"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 1
        return done.stderr

    assert "CertificateRequired" in refusal("--brokers=broker-1:9092", "--kafka-security=tls", "--tls-ca=/ca.crt")
    errors = []
    wrong = {"sasl.username": "admin", "sasl.password": "not the password", "error_cb": errors.append}
    stranger = Producer(clicks.settings | wrong)
    eventually(lambda: stranger.poll(0.1) >= 0 and any(error.name() == "_AUTHENTICATION" for error in errors))


def test_one_container_keeps_its_data_in_its_volume(project):
    project.write_job("site", CLICKS)
    project.up("compose.dev.yaml")
    clicks = Clicks(project)
    clicks.send_from_host()
    clicks.check()
    project.compose("up", "--detach", "--no-build", "--force-recreate")
    project.await_health()
    clicks.send_from_container("trift:9092")
    clicks.check()


@pytest.mark.parametrize("image", ["shop"], indirect=True)
def test_a_program_with_jobs_in_rust_takes_the_place_of_trift(project):
    project.up("compose.yaml")
    project.await_health()
    project.await_processors()
    for times, processor in enumerate(project.containers("processor"), 1):
        producer = Producer({"bootstrap.servers": project.brokers, "enable.idempotence": True, "log_level": 0})
        producer.produce("lines", "to be or not to be")
        assert producer.flush(PATIENCE_SECONDS) == 0
        docker("restart", "--time=0", processor)
        expected = {"to": 2 * times, "be": 2 * times, "or": times, "not": times}
        eventually(lambda: project.view("word_count", "counts", "key", "count"), expected)
