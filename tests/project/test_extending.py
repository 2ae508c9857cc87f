"""The manual's walk-throughs: each adds one class to one file, and the whole product has it."""

import re
import shutil

import numpy as np
import pytest

from tests.library.formats.runtimes import load_onnx
from tests.service import ROOT, Deployment, line_job

WALK_THROUGH = re.compile(r"`(gpu_engine/\S+\.py)`:\n\n```python\n(.*?)```", re.DOTALL)


def with_class(source, added):
    """After the file's last class."""
    last = source.rindex("\nclass ")
    end = re.compile(r"\n\n\n(?=\S)|\Z").search(source, last).start()
    return f"{source[:end]}\n\n\n{added}{source[end:]}"


def test_a_new_layer_and_optimizer_train_serve_and_export(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "gpu_engine", tmp_path / "gpu_engine")
    steps = WALK_THROUGH.findall((ROOT / "docs" / "extending.md").read_text())
    for name, added in steps:
        (tmp_path / name).write_text(with_class((tmp_path / name).read_text(), added))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    request = line_job(epochs=100, network={"layers": [{"type": "glu", "units": 16}, "dense"]})
    request["training"]["optimizer"] = "adagrad"

    with Deployment(tmp_path) as deployment:
        api = deployment.serve()
        model = api.train(request)["model_id"]
        answer = api.predict(model, [1])["predictions"]
        exported = api.get(f"/models/{model}/export", params={"format": "onnx"}).content

    assert len(steps) == 2
    assert answer == [pytest.approx(2, abs=0.1)]
    assert load_onnx(exported).run(None, {"x": np.ones((1, 1))})[0][0] == pytest.approx(
        answer, 1e-4
    )
