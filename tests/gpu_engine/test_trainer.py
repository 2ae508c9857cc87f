from dataclasses import replace

import numpy as np
import pytest

from gpu_engine import (
    DefinitionError,
    Diverged,
    Examples,
    Model,
    ModelDocument,
    Network,
    Training,
    train,
    trainer,
)
from tests.gpu_engine.cases import (
    BACKENDS,
    assert_close,
    assert_identical,
    by_name,
    dense,
    layer,
    make_case,
)

LAYERS = [dense(8, "relu"), dense(2)]
on_each_backend = pytest.mark.parametrize("backend", BACKENDS, ids=by_name)


def run(model, examples, validation=None, backend=None, **options):
    points = []
    outcome = train(
        model,
        Training(**options),
        examples,
        validation,
        backend=backend,
        on_progress=lambda progress: points.extend(progress.points),
    )
    return outcome, points


def reloaded(model):
    return Model.from_document(
        ModelDocument.model_validate_json(model.to_document().model_dump_json())
    )


@on_each_backend
@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "sgd", "momentum": 0.9},
        {"type": "adam"},
        {"type": "adamw"},
        {"type": "rmsprop"},
        {"type": "adadelta"},
        {"type": "brainjs"},
    ],
    ids=lambda o: o["type"],
)
def test_a_saved_and_continued_run_equals_an_unbroken_one(optimizer, backend):
    layers = [dense(8, "tanh"), layer("batch_norm"), layer("dropout"), dense(2, "sigmoid")]
    model, examples = make_case(layers, rows=30)
    options = {"optimizer": optimizer, "batch_size": 8, "seed": 3, "backend": backend}
    options["schedule"] = {"type": "exponential", "gamma": 0.95, "warmup_steps": 10}

    whole, whole_curve = run(model, examples, epochs=5, **options)
    first, first_curve = run(model, examples, epochs=2, **options)
    second, second_curve = run(reloaded(first.model), examples, epochs=3, **options)

    assert second.model.to_document() == whole.model.to_document()
    assert [p.loss for p in first_curve + second_curve] == [p.loss for p in whole_curve]


def test_another_optimizer_starts_afresh():
    model, examples = make_case(LAYERS)
    earlier = run(model, examples, epochs=3, optimizer={"type": "rmsprop"})[0].model
    changed, _ = run(earlier, examples, epochs=2)
    fresh, _ = run(replace(earlier, optimizer=None), examples, epochs=2)
    assert changed.model.to_document() == fresh.model.to_document()


def test_results_do_not_depend_on_how_epochs_are_cut_into_calls(monkeypatch):
    model, examples = make_case([dense(8), layer("dropout"), dense(2)], rows=200)
    usual, _ = run(model, examples, epochs=3, batch_size=7)
    monkeypatch.setattr(trainer, "_CALL_SECONDS", 0)
    stepwise, _ = run(model, examples, epochs=3, batch_size=7)
    assert_identical(stepwise.model.parameters, usual.model.parameters)
    assert stepwise.error == usual.error


def test_the_seed_decides_the_shuffle():
    model, examples = make_case(LAYERS, rows=40)
    errors = [run(model, examples, epochs=2, batch_size=4, seed=s)[0].error for s in (1, 1, 2)]
    assert errors[0] == errors[1] != errors[2]


@on_each_backend
def test_the_best_validation_epoch_is_kept_and_patience_ends_the_run(backend):
    model, examples = make_case([dense(32, "relu"), dense(2)], rows=20)
    _, unrelated = make_case(LAYERS, rows=40, seed=1)
    optimizer = {"type": "adam", "learning_rate": 0.02}
    outcome, points = run(
        model, examples, unrelated, backend, epochs=2000, patience=30, optimizer=optimizer
    )

    best = min(points, key=lambda point: point.val_loss)
    assert (outcome.stop_reason, outcome.best_epoch) == ("patience", best.epoch)
    assert [point.epoch for point in points] == list(range(1, best.epoch + 31))
    error = np.mean((outcome.model.predict(unrelated) - unrelated.targets) ** 2)
    assert error == pytest.approx(best.val_loss, rel=1e-5)


def test_the_run_stops_at_the_first_epoch_within_the_error_threshold():
    outcome, points = run(*make_case(LAYERS), epochs=5000, error_threshold=0.05)
    assert outcome.stop_reason == "error_threshold"
    assert points[-2].loss > 0.05 >= points[-1].loss == outcome.error


def test_a_timeout_ends_the_run_with_a_model():
    outcome, points = run(*make_case(LAYERS), epochs=2**30, timeout_s=0.05)
    assert outcome.stop_reason == "timeout"
    assert outcome.model.epochs == len(points)


@on_each_backend
def test_a_diverging_run_raises_after_reporting_its_finite_points(backend):
    model, examples = make_case([dense(8), dense(2)])
    training = Training(epochs=100, optimizer={"type": "sgd", "learning_rate": 5})
    points = []
    with pytest.raises(Diverged) as caught:
        train(
            model,
            training,
            examples,
            backend=backend,
            on_progress=lambda p: points.extend(p.points),
        )
    assert len(points) == caught.value.epoch - 1 > 0
    assert all(np.isfinite(point.loss) for point in points)


@pytest.mark.parametrize(("epochs", "batch_size"), [(4, 6), (1, 1)])
def test_a_run_that_explodes_has_diverged_even_if_it_ends_before_overflowing(epochs, batch_size):
    optimizer = {"type": "sgd", "learning_rate": 10}
    with pytest.raises(Diverged, match="the loss grew from"):
        run(*make_case([dense(2)]), epochs=epochs, batch_size=batch_size, optimizer=optimizer)


def test_a_loss_that_is_large_from_the_start_is_no_divergence():
    model, examples = make_case([dense(2)])
    examples.targets[-1] = 1e6
    outcome, _ = run(model, examples, epochs=2, batch_size=1, shuffle=False)
    assert outcome.error > 1e11


@on_each_backend
def test_weights_that_overflow_in_the_very_last_step_are_not_returned(backend):
    model, examples = make_case([dense(2)])
    huge = replace(examples, targets=examples.targets * 1e15)
    with pytest.raises(Diverged, match="weights"):
        run(model, huge, None, backend, epochs=1, optimizer={"type": "sgd", "learning_rate": 1e30})


@on_each_backend
@pytest.mark.parametrize(
    "hiding",
    [layer("relu"), layer("max_pool2d"), layer("tanh"), layer("sigmoid")],
    ids=lambda entry: entry["type"],
)
def test_no_layer_hides_nan(hiding, backend):
    model, examples = make_case([hiding], (2, 2, 1))
    examples.inputs["input"][3, 0, 1] = np.nan
    is_nan = np.isnan(model.predict(examples, backend)).any(axis=(1, 2, 3))
    assert is_nan.tolist() == [False, False, False, True, False, False]


def test_an_exception_from_the_progress_callback_stops_a_run_within_an_epoch(monkeypatch):
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)

    def cancel(progress):
        raise InterruptedError(progress.epoch)

    model, examples = make_case(LAYERS, rows=1000)
    with pytest.raises(InterruptedError, match=r"^0$"):
        train(model, Training(), examples, on_progress=cancel)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"inputs": {"input": np.zeros((6, 5))}},
            r"Got \[6, 5\] for input:input but need \[6, 4\]",
        ),
        ({"targets": np.zeros(5, int)}, r"Got \[5\] for targets"),
        ({"targets": None}, "Got nothing for targets"),
        ({"targets": np.arange(6)}, "from 0 to 1, but has 2"),
    ],
)
def test_examples_that_do_not_fit_never_reach_native_code(change, message):
    model, examples = make_case(LAYERS, loss="cross_entropy")
    with pytest.raises(DefinitionError, match=message):
        run(model, replace(examples, **change))


@on_each_backend
def test_the_minimal_tanh_trainer_is_a_configuration(backend):
    model, examples = make_case([dense(5, "tanh"), dense(3, "tanh")], loss="brainjs")
    optimizer = {"type": "sgd", "learning_rate": 0.15, "momentum": 0.005}
    outcome, _ = run(
        model, examples, None, backend, epochs=2, batch_size=1, shuffle=False, optimizer=optimizer
    )

    # By hand, with each bias as the weight from a constant 1.
    weights = [
        np.vstack([model.parameters[f"{i}.weight"], model.parameters[f"{i}.bias"]]) for i in (0, 1)
    ]
    changes = [0, 0]
    for x, y in [*zip(examples.inputs["input"], examples.targets, strict=True)] * 2:
        hidden = np.tanh(np.append(x, 1) @ weights[0])
        output = np.tanh(np.append(hidden, 1) @ weights[1])
        last = (y - output) * (1 - output**2)
        first = weights[1][:-1] @ last * (1 - hidden**2)
        for i, (signal, delta) in enumerate([(x, first), (hidden, last)]):
            changes[i] = 0.15 * np.outer(np.append(signal, 1), delta) + 0.005 * changes[i]
            weights[i] = weights[i] + changes[i]
    expected = {f"{i}.weight": weights[i][:-1] for i in (0, 1)}
    assert_close(
        outcome.model.parameters, expected | {f"{i}.bias": weights[i][-1] for i in (0, 1)}, 1e-5
    )


@on_each_backend
def test_dropout_drops_its_share_anew_at_each_step_and_only_in_training(backend):
    model = Model.create(Network(layers=[layer("dropout", rate=0.25)]), {"input": (500,)}, "mae", 0)
    ones = Examples({"input": np.ones((100, 500))}, np.ones((100, 500)))
    _, points = run(model, ones, ones, backend, epochs=3, batch_size=100)
    # A quarter of the values are off by 1, and the rest by a third.
    assert [point.loss for point in points] == pytest.approx([0.5] * 3, abs=0.005)
    assert len({point.loss for point in points}) == 3
    assert {point.val_loss for point in points} == {0}
