"""No Docker engine is needed: Compose resolves the file, and its commands run as processes."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.programs import PATIENCE_SECONDS, eventually, find_program, free_port
from tests.service import A_PENGUIN, EPOCHAL, PENGUINS, ROOT, Deployment, expect_problem

KEY = "a-key-for-compose"


@pytest.fixture
def compose_config(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)  # away from a developer's own .env

    def resolve(*options, **variables):
        return subprocess.run(
            [find_program("docker-compose"), *options, "config", "--format", "json"],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], **variables},
            capture_output=True,
            text=True,
        )

    return resolve


def services_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_compose_requires_a_key(compose_config):
    result = compose_config()

    assert result.returncode != 0
    assert "EPOCHAL_API_KEY" in result.stderr


def test_only_the_api_is_published_and_the_gpu_is_opt_in(compose_config):
    plain = services_of(compose_config(EPOCHAL_API_KEY=KEY))
    with_gpu = services_of(compose_config("--profile", "gpu", EPOCHAL_API_KEY=KEY))

    assert set(plain) == {"api", "worker", "postgres", "redis"}
    assert set(with_gpu) - set(plain) == {"gpu-worker"}
    assert [name for name, service in with_gpu.items() if "ports" in service] == ["api"]
    targets = {service["build"]["target"] for service in with_gpu.values() if "build" in service}
    stages = re.findall(r"^FROM runtime AS (\w+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert targets == set(stages) == {"cpu", "cuda"}


def test_the_services_commands_and_variables_run_the_main_job(compose_config, tmp_path, postgres):
    port, redis_port = free_port(), str(free_port())
    services = json.dumps(services_of(compose_config(EPOCHAL_API_KEY=KEY, REDIS_PASSWORD="0f9e")))
    addresses = {
        "postgresql://epochal@postgres:5432/epochal": postgres.create_database(),
        "@redis:6379/": f"@127.0.0.1:{redis_port}/",
        '"redis-server"': f'"redis-server", "--bind", "127.0.0.1", "--port", "{redis_port}"',
        '"redis-cli"': f'"redis-cli", "-p", "{redis_port}"',
        "0.0.0.0": "127.0.0.1",
        '"8000"': f'"{port}"',
        ":8000/": f":{port}/",
    }
    for in_compose, here in addresses.items():
        assert in_compose in services
        services = services.replace(in_compose, here)
    services = json.loads(services)
    path = os.pathsep.join([str(EPOCHAL.parent), os.environ["PATH"]])

    with Deployment(tmp_path) as deployment:

        def start(service, command):
            return deployment.start(command, PATH=path, **services[service]["environment"])

        find_program("redis-server")
        start("redis", services["redis"]["command"])
        _cmd, *health_check = services["redis"]["healthcheck"]["test"]
        eventually(lambda: start("redis", health_check).wait(PATIENCE_SECONDS) == 0)
        assert deployment.start(health_check).wait(PATIENCE_SECONDS) == 1  # without the password

        api = deployment.connect(port, start("api", services["api"]["command"]), KEY)
        _cmd, *health_check = services["api"]["healthcheck"]["test"]
        assert start("api", health_check).wait(PATIENCE_SECONDS) == 0
        _cmd, *health_check = services["worker"]["healthcheck"]["test"]
        assert start("worker", health_check).wait(PATIENCE_SECONDS) == 1
        start("worker", services["worker"]["command"])

        job = api.train({"dataset": api.upload(PENGUINS), "target": "species"})

        assert start("worker", health_check).wait(PATIENCE_SECONDS) == 0
        assert api.predict(job["model_id"], [A_PENGUIN])["predictions"] == ["Gentoo"]
        expect_problem(api.get("/jobs", headers={"Authorization": ""}), 401, "unauthorized")
    assert not (tmp_path / "epochal-data").exists()
