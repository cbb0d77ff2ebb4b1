"""A Compose project with its own name, ports and jobs folder. `COMPOSE` names the command, if not the usual one."""

import http.client
import json
import os
import shlex
import shutil
import socket
import subprocess
import time
import uuid
from itertools import count
from pathlib import Path

DOCKER_FOLDER = Path(__file__).resolve().parents[2] / "docker"
PATIENCE_SECONDS = 180
# Below the range of outgoing connections.
PORTS = count(21_000 + os.getpid() % 100 * 50)


def run(*command, check=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS, **options)
    assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def docker(*arguments, **options):
    return run("docker", *arguments, **options)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def log(container):
    return subprocess.check_output(["docker", "logs", container], stderr=subprocess.STDOUT, text=True)


def eventually(probe, expected=True):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            seen = probe()
        except (OSError, http.client.HTTPException, AssertionError) as error:
            seen = error
        if seen == expected:
            return
        assert time.monotonic() < deadline, f"expected {expected!r}, and last saw {seen!r}"
        time.sleep(0.25)


def free_port():
    for port in PORTS:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) != 0:
                return port


def compose_command():
    if "COMPOSE" in os.environ:
        return shlex.split(os.environ["COMPOSE"])
    return ["docker", "compose"] if docker("compose", "version", check=False) else ["docker-compose"]


def added_settings():
    """All that the tests add to a service."""
    # The names of stopped containers are asked of no outside resolver.
    settings = {"dns": ["127.0.0.1"]}
    # Under Docker's common parent, a busy machine gives all containers together the CPU time of one process.
    if docker("info", "--format={{.CgroupDriver}}").strip() == "cgroupfs":
        settings["cgroup_parent"] = "/"
    return settings


class Project:
    def __init__(self, image, home):
        self.image, self.home, self.name = image, home, f"trift-test-{uuid.uuid4().hex[:8]}"
        self.network, self.command = f"{self.name}_default", None
        self.jobs, self.secrets = shutil.copytree(DOCKER_FOLDER / "jobs", home / "jobs"), home / "secrets"
        self.jobs.chmod(0o755)
        self.http_port = free_port()
        self.kafka_ports, self.registry_ports = ([free_port() for _ in range(3)] for _ in range(2))
        self.brokers = ",".join(f"127.0.0.1:{port}" for port in self.kafka_ports)
        self.variables = {"IMAGE": image, "JOBS": self.jobs, "SECRETS": self.secrets, "HTTP_PORT": self.http_port}
        self.variables |= {f"KAFKA_PORT_{n}": port for n, port in enumerate(self.kafka_ports, 1)}
        self.variables |= {f"REGISTRY_PORT_{n}": port for n, port in enumerate(self.registry_ports, 1)}
        self.variables |= {"ORDERS_PER_SECOND": 1, "PROCESSOR_CPUS": 1, "PROCESSOR_MEMORY": "768m"}
        self.tls, self.token = None, None

    def up(self, *files):
        self.command = [*compose_command(), f"--project-name={self.name}"]
        self.command += [f"--file={DOCKER_FOLDER / file}" for file in files]
        override = self.home / "override.yaml"
        services = self.compose("config", "--services").split()
        override.write_text(json.dumps({"services": dict.fromkeys(services, added_settings())}))
        self.command.append(f"--file={override}")
        self.compose("up", "--detach", "--no-build")

    def compose(self, *arguments):
        variables = {name: str(value) for name, value in self.variables.items()}
        return run(*self.command, *arguments, env=os.environ | variables | {"COMPOSE_HTTP_TIMEOUT": "300"})

    def containers(self, service=None):
        labels = [f"project={self.name}"] + [f"service={service}"] * bool(service)
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        return sorted(docker("ps", "--all", "--format={{.Names}}", *filters).split())

    def address(self, container):
        return inspect(container)["NetworkSettings"]["Networks"][self.network]["IPAddress"]

    def await_health(self):
        def unhealthy():
            states = {it["Name"]: it["State"] for it in json.loads(docker("inspect", *self.containers()))}
            checked = {name: state["Health"] for name, state in states.items() if "Health" in state}
            return {name: health["Log"][-1:] for name, health in checked.items() if health["Status"] != "healthy"}

        eventually(unhealthy, {})

    def write_job(self, name, sql):
        file = self.jobs / f"{name}.sql"
        file.write_text(sql)
        file.chmod(0o644)

    def request(self, path, method="GET", body=None, port=None):
        address = {"host": "127.0.0.1", "port": port or self.http_port, "timeout": 40}
        client = http.client
        connection = (
            client.HTTPSConnection(**address, context=self.tls) if self.tls else client.HTTPConnection(**address)
        )
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        finally:
            connection.close()

    def get(self, path, **options):
        status, body = self.request(path, **options)
        assert status == 200, body
        return json.loads(body)

    def view(self, job, view, key, value):
        return {row[key]: row[value] for row in self.get(f"/v1/jobs/{job}/views/{view}?fresh=true")["rows"]}

    def await_processors(self):
        """Until the gateway's processor reaches all of them, at the addresses that they have now."""
        expected = {f"{self.address(container)}:8080": True for container in self.containers("processor")}
        eventually(lambda: {it["address"]: it["is_reachable"] for it in self.get("/v1/nodes")["nodes"]}, expected)

    def remove(self):
        containers = self.containers()
        try:
            # pytest shows this if the test has failed.
            for container in containers:
                print(f"--- {container}", *log(container).splitlines()[-40:], sep="\n")
        finally:
            if containers:
                docker("rm", "--force", "--volumes", *containers)
            for kind in ["volume", "network"]:
                left = docker(kind, "ls", "--quiet", f"--filter=label=com.docker.compose.project={self.name}").split()
                if left:
                    docker(kind, "rm", *left)
