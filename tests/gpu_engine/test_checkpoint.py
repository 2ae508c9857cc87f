import json
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from random import Random

import numpy as np
import pytest

from gpu_engine import (
    ArrayBackend,
    Checkpoint,
    Examples,
    Model,
    Network,
    Training,
    UnreadableCheckpoint,
    train,
    trainer,
)
from gpu_engine.checkpoint import signature
from gpu_engine.model import ModelDocument, OptimizerState
from tests.gpu_engine.cases import BACKENDS, assert_close, by_name, dense, layer, make_case

FROZEN = Path(__file__).parents[1] / "frozen" / "checkpoint-1"
LAYERS = [dense(8, "tanh"), layer("batch_norm"), layer("dropout"), dense(2)]


@pytest.fixture(autouse=True)
def report_every_step(monkeypatch):
    monkeypatch.setattr(trainer, "_CALL_SECONDS", 0)
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)


def run(*arguments, resume=None, backend=None):
    """The outcome, the curve, and the stored checkpoint of each report."""
    points, stored = [], []

    def on_progress(progress):
        points.extend(progress.points)
        stored.append(progress.checkpoint().to_bytes())

    outcome = train(
        *arguments,
        backend=backend or ArrayBackend(),
        on_progress=on_progress,
        resume=resume and Checkpoint.from_bytes(resume),
    )
    return outcome, points, stored


def ending(outcome):
    return outcome.model.to_document(), outcome.stop_reason, outcome.best_epoch, outcome.error


def frozen_run():
    """Its numbers are exact, so they are the same on every machine. It must never change."""
    x = np.arange(48, dtype=np.float32).reshape(24, 2) % 7 / 8
    y = x[:, :1] - x[:, 1:]
    model = Model.create(Network(layers=[*LAYERS[:3], dense(1)]), {"input": (2,)}, "mse", 0)
    training = Training(epochs=4, batch_size=4, schedule={"type": "cosine"})
    return model, training, Examples({"input": x[:16]}, y[:16]), Examples({"input": x[16:]}, y[16:])


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
@pytest.mark.parametrize("is_validated", [True, False], ids=["validated", "unvalidated"])
def test_going_on_from_any_step_gives_the_unbroken_run(backend, is_validated):
    model, examples = make_case(LAYERS, rows=20)
    validation = make_case(LAYERS, rows=40, seed=1)[1] if is_validated else None
    optimizer = {"type": "adam", "learning_rate": 0.1}
    training = Training(
        optimizer=optimizer, schedule={"type": "cosine"}, epochs=30, patience=2, batch_size=8
    )
    # As for `from_model`: the step count and the shuffles do not begin at 0.
    model = run(model, Training(epochs=1), examples)[0].model
    arguments = model, training, examples, validation
    whole, curve, stored = run(*arguments, backend=backend)
    assert whole.stop_reason == "patience"

    for at in [*range(4), *range(len(stored) - 7, len(stored))]:
        resumed, resumed_curve, later = run(*arguments, resume=stored[at], backend=backend)

        assert (ending(resumed), resumed_curve) == (ending(whole), curve)
        assert len(later) <= len(stored) - at + 1  # a validation may be repeated, training not


def test_the_time_of_earlier_attempts_counts_towards_the_timeout():
    model, examples = make_case(LAYERS)
    arguments = model, Training(epochs=5, timeout_s=1000), examples
    second_epoch = Checkpoint.from_bytes(run(*arguments)[2][1])
    assert second_epoch.seconds > 0

    outcome, _, _ = run(*arguments, resume=replace(second_epoch, seconds=1000).to_bytes())

    assert (outcome.stop_reason, outcome.epochs) == ("timeout", 2)


def test_a_checkpoint_of_other_rows_or_another_network_is_passed_over():
    training = Training(epochs=3)
    model, examples = make_case(LAYERS)
    whole, curve, _ = run(model, training, examples)

    for other_model, other_examples in (make_case(LAYERS, seed=1), make_case([dense(2)])):
        foreign = run(other_model, training, other_examples)[2][1]
        outcome, points, _ = run(model, training, examples, resume=foreign)

        assert (ending(outcome), points) == (ending(whole), curve)


def other_runs():
    """Runs that each differ from `frozen_run` in one thing, and never in a parameter's shape."""
    model, training, examples, validation = frozen_run()
    with_relu = Network(layers=[dense(8, "relu"), *LAYERS[1:3], dense(1)])
    models = {
        "activation": replace(model, network=with_relu),
        "loss": replace(model, loss="mae"),
        "starting weights": replace(model, parameters=model.parameters | {"3.bias": np.ones(1)}),
        "earlier epochs": replace(model, epochs=1),
        "optimizer steps": replace(model, optimizer=OptimizerState("adam", 5, {})),
    }
    options = {
        "learning rate": {"optimizer": {"type": "adam", "learning_rate": 0.1}},
        "schedule": {"schedule": {"type": "fixed"}},
        "penalty": {"l2": 0.1},
        "shuffle": {"shuffle": False},
    }
    runs = {name: (other, training, examples, validation) for name, other in models.items()}
    for name, change in options.items():
        runs[name] = model, Training(**training.model_dump() | change), examples, validation
    runs["row weights"] = model, training, replace(examples, weights=np.arange(16.0)), validation
    return runs


@pytest.mark.parametrize("difference", other_runs())
def test_a_checkpoint_of_another_run_with_the_same_shapes_is_passed_over(difference, caplog):
    whole, curve, _ = run(*frozen_run())
    _, foreign_curve, foreign = run(*other_runs()[difference])
    assert foreign_curve != curve

    outcome, points, _ = run(*frozen_run(), resume=foreign[-1])

    assert (ending(outcome), points) == (ending(whole), curve)
    assert "training anew" in caplog.text


def test_the_signature_covers_optimizer_state_and_sequence_lengths():
    model, examples = make_case([layer("gru", units=2)], (None, 3))
    training = Training(epochs=1)
    model = run(model, training, examples)[0].model
    cleared = replace(model, optimizer=replace(model.optimizer, tensors={}))
    shorter = replace(examples, lengths={"input": np.ones(len(examples))})

    runs = [(model, examples), (cleared, examples), (model, shorter)]
    assert len({signature(start, training, rows, None) for start, rows in runs}) == 3


def test_a_run_keeps_its_signature_when_it_is_stored_and_loaded():
    model, training, *rows = frozen_run()
    model = run(model, training, *rows)[0].model
    document = ModelDocument.model_validate_json(model.to_document().model_dump_json())
    loaded = Model.from_document(document), Training.model_validate_json(training.model_dump_json())

    assert signature(*loaded, *rows) == signature(model, training, *rows)


def test_damage_is_noticed_or_harmless():
    stored, random = run(*frozen_run())[2][6], Random(0)
    refused = 0
    for _ in range(60):
        at = random.randrange(len(stored))
        with pytest.raises(UnreadableCheckpoint):
            Checkpoint.from_bytes(stored[:at])
        damaged = bytearray(stored)
        damaged[at] ^= 1 << random.randrange(8)
        try:
            assert Checkpoint.from_bytes(damaged).to_bytes() == stored
        except UnreadableCheckpoint:
            refused += 1
    assert refused > 20


def test_a_later_format_and_a_pickle_are_refused():
    arrays = dict(np.load(BytesIO(run(*frozen_run())[2][0])))
    later = arrays["header"].tobytes().replace(b'"format":2', b'"format":3')

    for change in ({"header": np.frombuffer(later, np.uint8)}, {"losses": np.array([{}])}):
        file = BytesIO()
        np.savez(file, **arrays | change)
        with pytest.raises(UnreadableCheckpoint):
            Checkpoint.from_bytes(file.getvalue())


def test_a_checkpoint_in_the_first_format_still_resumes():
    model, *others = frozen_run()
    blank = replace(model, parameters={name: 0 * each for name, each in model.parameters.items()})
    stored = (FROZEN / "checkpoint.npz").read_bytes()
    expected = json.loads((FROZEN / "outcome.json").read_text())

    outcome, points, _ = run(blank, *others, resume=stored)

    assert [point.loss for point in points] == pytest.approx(expected["losses"], rel=1e-4)
    assert_close(outcome.model.parameters, expected["parameters"], 1e-3)


def test_a_run_resumed_from_the_first_format_goes_on_in_the_current_one():
    first = (FROZEN / "checkpoint.npz").read_bytes()
    whole, _, stored = run(*frozen_run(), resume=first)
    later = Checkpoint.from_bytes(stored[0])

    assert (later.format, later.signature) == (2, signature(*frozen_run()))
    assert ending(run(*frozen_run(), resume=stored[0])[0]) == ending(whole)
    assert Checkpoint.from_bytes(Checkpoint.from_bytes(first).to_bytes()).format == 1


def test_a_checkpoint_in_the_first_format_is_passed_over_for_other_rows():
    arguments = frozen_run()[:3]
    outcome, _, _ = run(*arguments, resume=(FROZEN / "checkpoint.npz").read_bytes())

    assert ending(outcome) == ending(run(*arguments)[0])
