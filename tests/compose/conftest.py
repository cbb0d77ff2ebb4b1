"""Builds the image around the binary that `TRIFT` names, on a base of this machine's own libraries."""

import os
import re
import tarfile
import uuid
from pathlib import Path

import pytest
from compose_project import DOCKER_FOLDER, Project, docker, run

TRIFT = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()


@pytest.fixture(scope="session")
def image(tmp_path_factory, request):
    """A test may name an example as this fixture's parameter, to get that program in place of `trift`."""
    binary = TRIFT.parent / "examples" / request.param if hasattr(request, "param") else TRIFT
    name = f"trift-test-{uuid.uuid4().hex[:8]}"
    context, base = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("base") / "base.tar"
    with tarfile.open(base, "w", dereference=True) as archive:
        for library in re.findall(r"(/\S+) \(0x", run("ldd", binary)):
            archive.add(library)
    run("strip", "-o", context / "trift", binary)
    docker("import", base, f"{name}-base")
    try:
        arguments = [f"--build-arg=RUNTIME_IMAGE={name}-base", "--build-arg=BINARY=trift", "--force-rm"]
        build = ["build", f"--file={DOCKER_FOLDER / 'Dockerfile'}", *arguments]
        # The first stage gets a name too, or it would be left behind.
        docker(*build, "--target=skeleton", f"--tag={name}-skeleton", base.parent)
        docker(*build, "--target=prebuilt", f"--tag={name}", context)
        yield name
    finally:
        docker("rmi", name, f"{name}-skeleton", f"{name}-base", check=False)


@pytest.fixture
def project(image, tmp_path):
    project = Project(image, tmp_path)
    try:
        yield project
    finally:
        project.remove()
