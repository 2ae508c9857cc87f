import numpy as np
import pytest

from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from tests.tabular import LIMITS, codes, dense, fitted, npz, pets, plan, read, refused

PETS = read(pets())
THREE = {"target": "kind", "training": {"members": 3, "epochs": 4}}


def test_the_default_is_five_members_with_bins_and_a_job_of_ones_own_is_plain():
    tuned = plan(PETS, target="kind")
    assert np.sum(tuned.rows.member_masks, axis=0).tolist() == [1] * 120
    assert {
        tuple(np.bincount(tuned.rows.training.truths[0][f])) for f in tuned.rows.member_masks
    } == {(8,) * 3}
    assert (tuned.spec.training.calibrate, tuned.spec.bins) == (True, 6)
    for own in [{"network": dense(4)}, {"training": {"epochs": 5}}]:
        spec = plan(PETS, target="kind", **own).spec
        assert (spec.training.members, spec.training.calibrate, spec.bins) == (1, False, 0)


def test_members_share_one_curve_and_their_answers_are_averaged():
    reports = []
    model = fitted(PETS, on_progress=reports.append, **THREE).model
    assert [point.epoch for report in reports for point in report.points] == [*range(1, 13)]
    assert {report.epochs for report in reports} == {reports[-1].epoch} == {12}
    alone = [predict_rows(TrainedModel(model.file, [m]), pets(3)).decoded[0] for m in model.members]
    assert not np.allclose(alone[0], alone[1])
    np.testing.assert_allclose(predict_rows(model, pets(3)).decoded[0], np.mean(alone, 0), 1e-5)


def test_metrics_come_from_members_that_never_saw_the_row():
    generator = np.random.default_rng(0)
    x, labels = generator.normal(size=(200, 100)), generator.integers(2, size=200)
    result = fitted(npz(input=x, output=labels), training={"members": 5, "epochs": 3})
    assert np.mean(predict_rows(result.model, x.tolist()).predictions == labels) > 0.7
    assert result.metrics["accuracy"] < 0.6
    assert result.metrics["validation_rows"] == 200


def test_every_member_goes_on_from_its_own_weights():
    base = fitted(PETS, **THREE).model
    later = fitted(PETS, base=base, training={"epochs": 1}).model
    assert [m.epochs for m in later.members] == [m.epochs + 1 for m in base.members]
    with refused("conflicting_fields", field="training.members"):
        plan(PETS, base=base, training={"members": 2})
    document = base.file.model_dump(mode="json")
    with refused("damaged_model", field="networks"):
        TrainedModel.from_document(document | {"networks": document["networks"][1:]}, LIMITS)


def test_a_run_that_has_begun_to_explode_says_so():
    training = {"optimizer": {"type": "sgd", "learning_rate": 2}, "epochs": 2, "validation": 0}
    rows = [{"x": at / 20, "output": at / 10} for at in range(20)]
    result = fitted(rows, preprocess="none", network=dense(), training=training)
    assert codes(result.warnings) == ["loss_exploded"]


def test_smoothing_caps_confidence_and_calibration_restores_it():
    def confidence(**options):
        training = {
            "epochs": 60,
            "label_smoothing": 0.3,
            "optimizer": {"type": "adam", "learning_rate": 0.01},
            **options,
        }
        model = fitted(PETS, target="kind", training=training).model
        return predict_rows(model, pets(30)).decoded[0].max(axis=1).mean()

    assert confidence() == pytest.approx(0.7 + 0.3 / 3, abs=0.02)
    assert confidence(calibrate=True) > 0.97


def test_a_class_that_training_lacks_does_not_hide_a_useless_model():
    job = {"target": "kind", "training": {"split_by": "kind", "epochs": 5}}
    assert "rare_class" in codes(plan(PETS, **job).warnings)
    assert "no_better_than_guess" in codes(fitted(PETS, **job).warnings)
