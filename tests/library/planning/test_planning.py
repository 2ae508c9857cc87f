import numpy as np
import pytest

from epochal.limits import Limits
from epochal.planning.rows import class_weights
from epochal.spec.job import JobSpec
from tests.tabular import codes, dense, npz, pets, plan, read, refused

PETS = read(pets())


def with_target(values):
    return [{"x": at * 0.37, "output": value} for at, value in enumerate(values)]


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "kind"},
        {"target": ["food", "weight"], "training": {"epochs": 3, "validation": 0}},
        {"target": "kind", "network": dense(4), "training": {"split_by": "coat"}},
    ],
)
def test_planning_a_planned_job_changes_nothing(fields):
    first = plan(PETS, **fields)
    second = plan(PETS, **first.spec.model_dump(mode="json", exclude={"dataset", "data"}))
    assert (second.spec, second.preprocessing) == (first.spec, first.preprocessing)
    assert np.array_equal(second.rows.training.indices, first.rows.training.indices)


def test_given_options_are_kept_and_nothing_is_added_to_them():
    given = {"epochs": 7, "optimizer": {"type": "sgd", "learning_rate": 0.1}, "batch_size": 5}
    training = plan(PETS, target="kind", training=given).spec.training
    assert (training.epochs, training.batch_size, training.optimizer.learning_rate) == (7, 5, 0.1)
    assert (training.patience, training.schedule.type) == (None, "fixed")
    assert (training.weight_decay, training.l1, training.l2) == (None, 0, 0)


@pytest.mark.parametrize(
    ("values", "fields", "task", "loss", "outputs", "warns"),
    [
        (["a", "b", "c"], {}, "classification", "cross_entropy", 3, False),
        ([0, 1], {}, "classification", "cross_entropy", 2, False),
        ([0, 1], {"network": dense(units=1)}, "classification", "binary_cross_entropy", 1, False),
        ([1, 2, 3], {}, "classification", "cross_entropy", 3, True),
        ([1, 2, 3], {"task": "regression"}, "regression", "mse", 1, False),
        ([1, 2, 3], {"training": {"loss": "mse"}}, "regression", "mse", 1, False),
        (
            [1, 2, 3],
            {"network": dense(units=3), "training": {"loss": "mse"}},
            "classification",
            "mse",
            3,
            False,
        ),
        ([1.5, 2, 3], {}, "regression", "mse", 1, False),
        (range(60), {}, "regression", "mse", 1, False),
        ([[1, 0], [0, 1]], {}, "classification", "cross_entropy", 2, False),
        ([[1, 1], [0, 1]], {}, "classification", "binary_cross_entropy", 2, False),
        ([{"a": 2}, {"b": 1}], {}, "regression", "mse", 2, False),
    ],
)
def test_the_task_follows_the_documented_rule(values, fields, task, loss, outputs, warns):
    planned = plan(with_target(list(values) * (60 // len(values))), **fields)
    assert (planned.spec.task, planned.spec.training.loss) == (task, loss)
    assert planned.network.layers[-1].units == outputs
    assert ("task_guessed" in codes(planned.warnings)) == warns


def test_columns_that_teach_nothing_are_left_out_and_reported():
    extra = [
        {
            "n": at,
            "petId": 9 * at,
            "tag": f"t{at}",
            "note": f"came in on day {at}",
            "k": 1,
            "e": None,
        }
        for at in range(120)
    ]
    rows = [pet | more for pet, more in zip(pets(), extra, strict=True)]
    planned = plan(rows, target="kind", ignore=["food"])
    assert {column.name: column.use for column in planned.columns} == {
        **{"weight": "feature", "coat": "feature", "kind": "target", "food": "ignored"},
        **{"n": "id", "petId": "id", "tag": "id", "note": "feature", "k": "constant", "e": "empty"},
    }
    assert codes(planned.warnings) == ["column_left_out"] * 5 + ["target_leak"]
    assert plan(rows, target="kind", features=["n"]).spec.features == ["n"]
    assert plan([{"x": x, "output": x * 2.5} for x in range(50)]).spec.features == ["x"]


def test_retyping_loses_nothing():
    table = read("version,zip,output\n1.10,01,0.5\n1.1,02,1.5\n")
    planned = plan(table, columns={"version": "category", "zip": "number"})
    numbers, versions = planned.preprocessing.inputs[0].encoders
    assert (numbers.scaling.center, sorted(versions.levels)) == ([1.5], ["1.1", "1.10"])


@pytest.mark.parametrize(
    ("fields", "code", "mentions", "field"),
    [
        ({"target": None}, "missing_target", "'kind'", "target"),
        ({"target": "knid"}, "unknown_column", "Did you mean 'kind'", "target"),
        ({"ignore": ["cot"]}, "unknown_column", "'coat'", "ignore"),
        ({"features": ["kind"]}, "conflicting_fields", "'kind'", "features"),
        ({"features": []}, "no_features", "", "features"),
        ({"columns": {"coat": "number"}}, "unreadable_value", "Row 1", None),
        ({"columns": {"coat": "array"}}, "wrong_column_type", "'coat'", None),
        ({"task": "regression"}, "unfit_target", "labels", "task"),
        ({"target": ["kind", "food"]}, "unfit_target", "labels", "target"),
        ({"training": {"loss": "mse"}}, "unfit_loss", "labels", "training.loss"),
        ({"training": {"loss": "binary_cross_entropy"}}, "unfit_loss", "has 3", "training.loss"),
        (
            {"target": "food", "training": {"loss": "cross_entropy"}},
            "unfit_loss",
            "",
            "training.loss",
        ),
        ({"network": dense(units=5)}, "unfit_network", "3 classes", "network.layers.0"),
        (
            {"network": {"layers": [{"type": "gru", "units": 3}]}},
            "unfit_network",
            "",
            "network.layers.0",
        ),
        ({"network": dense(10**5, 10**5)}, "limit_exceeded", "MAX_PARAMETERS", "network"),
        ({"limits": Limits(max_arena_bytes=100)}, "limit_exceeded", "MAX_ARENA", "network"),
        (
            {"training": {"class_weight": {"dgo": 2}}},
            "unknown_class",
            "'dog'",
            "training.class_weight",
        ),
        (
            {"training": {"split_by": "coat", "validation": 0}},
            "conflicting_fields",
            "",
            "training.split_by",
        ),
    ],
)
def test_what_can_be_known_is_refused_before_training(fields, code, mentions, field):
    with refused(code, mentions, field=field):
        plan(PETS, **{"target": "kind"} | fields)


def test_a_job_has_exactly_one_source_of_data():
    with refused("missing_data", field="dataset"):
        JobSpec()
    with refused("conflicting_fields", field="data"):
        JobSpec(dataset="a", data=[])


def test_indices_beyond_an_embedding_are_refused():
    layers = [
        {"type": "embedding", "vocabulary": 3, "units": 2},
        {"type": "flatten"},
        {"type": "dense"},
    ]
    with refused("unfit_network", "0 to 2", row=2):
        plan(npz(input=[[0, 1], [2, 3]], output=[0, 1]), network={"layers": layers})


@pytest.mark.parametrize("join", ["concat", "add"])
def test_embeddings_of_categories_with_different_levels_can_be_joined(join):
    rows = [
        {"a": f"a{at % 10}", "b": f"b{at % 20}", "c": f"c{at % 4}", "y": at / 7} for at in range(80)
    ]
    layers = [
        {"type": "embedding", "vocabulary": 11, "units": 4, "inputs": ["a"], "name": "of_a"},
        {"type": "embedding", "vocabulary": 21, "units": 4, "inputs": ["b"], "name": "of_b"},
        {"type": join, "inputs": ["of_a", "of_b"]},
        {"type": "flatten"},
        {"type": "dense", "units": 4, "name": "embedded"},
        {"type": "add", "inputs": ["embedded", "c"]},  # which needs c's four one-hot inputs
        {"type": "dense"},
    ]

    planned = plan(rows, target="y", network={"inputs": ["a", "b", "c"], "layers": layers})

    assert planned.preprocessing.shapes == {"a": (1,), "b": (1,), "c": (4,)}


def test_rows_without_a_target_are_dropped_and_counted():
    planned = plan(with_target(["a", None, "b", "", "b"]))
    assert planned.rows.training.indices.tolist() == [0, 2, 4]
    assert "2 of 5" in planned.warnings[0].detail


def test_the_split_is_stratified_seeded_and_leaves_each_class_a_row():
    table = read(with_target(["a"] * 80 + ["b"] * 19 + ["c"]))
    splits = [
        plan(table, training={"seed": seed, "members": 1}).rows.validation
        for seed in [0, *range(20)]
    ]
    assert splits[0].indices.tolist() == splits[1].indices.tolist() != splits[2].indices.tolist()
    for rows in splits:
        assert np.bincount(rows.truths[0], minlength=3).tolist() in ([16, 4, 0], [16, 3, 0])


def test_split_by_keeps_groups_whole_and_validates_on_the_latest_dates():
    days = np.random.default_rng(0).permutation(120).astype("m8[D]") + np.datetime64("2024-01-01")
    rows = [pet | {"owner": f"o{at % 10}", "day": str(days[at])} for at, pet in enumerate(pets())]
    by_owner = plan(rows, target="kind", training={"split_by": "owner"})
    held, kept = (
        set(own.indices % 10) for own in (by_owner.rows.validation, by_owner.rows.training)
    )
    assert (len(held), held & kept) == (2, set())
    assert "owner" not in by_owner.spec.features
    by_day = plan(rows, target="kind", training={"split_by": "day"})
    assert sorted(days[by_day.rows.validation.indices]) == sorted(days)[-24:]


def test_balanced_weights_make_the_classes_weigh_the_same():
    training = {"class_weight": "balanced", "validation": 0}
    planned = plan(with_target([0] * 30 + [1] * 10), training=training)
    assert class_weights(
        planned.spec.training, planned.objective, planned.rows.training
    ) == pytest.approx([2 / 3, 2])
