"""Seeded random networks and training options, with sizes that fit no vector or tile."""

import random
from contextlib import suppress

import numpy as np

from gpu_engine import DefinitionError, Network, Training, summarize, train
from tests.gpu_engine.cases import EXACT, assert_close, dense, layer, make_case

KINDS = ["table", "sequence", "image", "tangle"]
AWKWARD = [1, 7, 17, 100]
# Rounding can flip a value across a kink, and the runs then part ways for no fault of the code.
SMOOTH = ["linear", "sigmoid", "tanh", "gelu", "mish", "softplus", "elu"]


def random_case(kind, seed):
    """A model, its examples and its training options. The last batch is short where it can be."""
    pick = random.Random(f"{kind} {seed}")
    makers = {"table": _table, "sequence": _sequence, "image": _image, "tangle": _tangle}
    layers, shape = makers[kind](pick)
    loss = pick.choice(["mse", "huber", "cross_entropy", "binary_cross_entropy"])
    outputs = pick.choice([2, 7, 17] if loss == "cross_entropy" else [1, 7, 17])
    batch_size = pick.choice(AWKWARD if kind == "table" else [1, 7, 17])
    if batch_size == 1:
        layers = [e | {"type": "layer_norm"} if e["type"] == "batch_norm" else e for e in layers]
    rows = 2 * batch_size + max(1, batch_size * 3 // 5)
    training = Training(
        # A large epsilon keeps Adam from blowing rounding noise up into whole steps.
        optimizer=pick.choice(
            [
                {"type": "sgd", "momentum": pick.choice([0, 0.9])},
                {"type": pick.choice(["adam", "adamw", "rmsprop"]), "epsilon": 0.01},
            ]
        ),
        schedule={
            "type": pick.choice(["fixed", "cosine", "step"]),
            "warmup_steps": pick.randrange(3),
        },
        clip_norm=pick.choice([None, None, 0.5]),
        weight_decay=pick.choice([None, 0.01]),
        batch_size=batch_size,
        epochs=2,
        seed=seed,
    )
    labels = pick.random() < 0.7
    layers.append(dense(outputs))
    return *make_case(layers, shape, loss=loss, rows=rows, seed=seed, labels=labels), training


def trained(model, examples, training, backend):
    """All that a run gives: each parameter's change, and the curve."""
    points = []
    outcome = train(
        model,
        training,
        examples,
        examples,
        backend=backend,
        on_progress=lambda progress: points.extend(progress.points),
    )
    changes = {name: outcome.model.parameters[name] - old for name, old in model.parameters.items()}
    return changes | {"curve": np.array([(point.loss, point.val_loss) for point in points])}


def check_against_array(kind, seed, backend):
    case = random_case(kind, seed)
    assert_close(trained(*case, backend), trained(*case, EXACT), 2e-4)


def _table(pick):
    layers = []
    for index in range(pick.randint(0, 3)):
        width, name = pick.choice(AWKWARD), f"d{index}"
        layers.append(
            dense(width, pick.choice([*SMOOTH, "relu", "leaky_relu", "softmax"]), name=name)
        )
        shared = [{"name": f"w{width}"}]
        layers += pick.choice(
            [
                [],
                [layer("dropout", rate=0.25)],
                [layer("layer_norm", epsilon=0.01)],
                [layer("batch_norm", epsilon=0.01)],
                [layer("concat", inputs=[name, "input"])],
                [dense(width, "tanh", params=shared), dense(width, params=shared)],
                [
                    dense(width, "tanh", outputs=[f"r{index}"]),
                    layer("add", inputs=[name, f"r{index}"]),
                ],
            ]
        )
    return layers, (pick.choice(AWKWARD),)


def _sequence(pick):
    steps = pick.choice([None, None, 1, 3])
    layers, shape = [], (steps, pick.choice([1, 7, 17]))
    if pick.random() < 0.3:
        layers, shape = [layer("embedding", vocabulary=9, units=shape[1])], (steps,)
    for remaining in reversed(range(pick.randint(1, 2))):
        cell = pick.choice(
            [layer("gru"), layer("gru", reset_after=False), layer("lstm"), layer("rnn")]
        )
        cell |= {"units": pick.choice([1, 7, 17, 33])}
        cell |= {"direction": pick.choice(["forward", "backward", "both"])}
        layers.append(cell | {"return_sequence": remaining > 0 or pick.random() < 0.4})
        layers += pick.choice([[], [], [layer("dropout")], [layer("layer_norm", epsilon=0.01)]])
    return layers, shape


def _image(pick):
    layers = []
    for _ in range(pick.randint(1, 2)):
        layers.append(
            layer(
                "conv2d",
                filters=pick.choice([1, 7, 16, 17]),
                kernel=[pick.randint(1, 3), pick.randint(1, 3)],
                stride=pick.choice([1, 1, 2]),
                padding=pick.choice(["same", 1] if layers else ["same", "valid"]),
                activation=pick.choice(SMOOTH),
            )
        )
        pool = {"size": pick.randint(2, 3), "stride": pick.choice([None, 1, 2]), "padding": "same"}
        layers += pick.choice(
            [
                [],
                [layer("max_pool2d", **pool)],
                [layer("avg_pool2d", **pool)],
                [layer("batch_norm", epsilon=0.01)],
            ]
        )
    layers.append(layer(pick.choice(["flatten", "global_avg_pool"])))
    return layers, (pick.choice([4, 7, 8]), pick.choice([3, 8, 17]), pick.choice([1, 3, 7]))


def _tangle(pick):
    """Any layer may read any earlier ones. Those that do not fit are left out."""
    shape = pick.choice([(4,), (16,), (4, 4), (None, 4), (4, 4, 4), (None, 2, 4), (1, 1)])
    layers, names = [], ["input"]
    while len(layers) < 7:
        units = pick.choice([1, 4, 4, 16])
        recurrent = {"units": units, "return_sequence": pick.random() < 0.6}
        recurrent["direction"] = pick.choice(["forward", "backward", "both"])
        entry = pick.choice(
            [
                dense(units, pick.choice([*SMOOTH, "softmax"])),
                layer(pick.choice(["gru", "lstm", "rnn"]), **recurrent),
                layer("conv2d", filters=units, kernel=2, padding="same", activation="tanh"),
                layer("reshape", shape=pick.choice([[4, 4], [16, 1], [1, 16], [4, 16], [2, 2, 4]])),
                layer(pick.choice(["batch_norm", "layer_norm"]), epsilon=0.1),
                layer(pick.choice(["flatten", "global_avg_pool", "avg_pool2d", "dropout", "tanh"])),
                layer(pick.choice(["add", "concat"])),
            ]
        )
        entry["name"] = f"n{len(layers)}"
        entry["inputs"] = [
            pick.choice(names[-2:]),
            *pick.choices(names, k=pick.choice([0, 0, 1, 2])),
        ]
        pick.shuffle(entry["inputs"])
        entry["propagate_down"] = [pick.random() < 0.9 for _ in entry["inputs"]]
        entry["params"] = pick.choice(
            [None, None, [{"lr_mult": 0}], [{"name": "tied", "share_mode": "permissive"}]]
        )
        with suppress(DefinitionError):
            summarize(Network(layers=[*layers, entry]), {"input": shape}, "mse")
            layers.append(entry)
            names.append(entry["name"])
    return layers, shape
