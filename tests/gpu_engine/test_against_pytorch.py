"""Ten steps of training here and in PyTorch, from the same weights, give the same weights."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gpu_engine import Quantile, Training, train
from tests.gpu_engine.cases import BACKENDS, assert_close, by_name, dense, layer, make_case

if os.environ.get("CI"):
    import torch
else:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
functional, optim = torch.nn.functional, torch.optim

BATCH, STEPS = 6, 10
pytestmark = pytest.mark.parametrize("backend", BACKENDS, ids=by_name)


def check(
    backend,
    layers,
    forward,
    shape=(4,),
    *,
    loss="mse",
    criterion=functional.mse_loss,
    optimizer=None,
    rate_factor=lambda step: 1,
    before_step=lambda weights: None,
    training=(),
):
    """`forward(weights by name, inputs, lengths)` is the same network, written in PyTorch."""
    model, examples = make_case(layers, shape, loss=loss, rows=BATCH * STEPS - 2)
    options = {"optimizer": {"type": "sgd", "learning_rate": 0.1}} | dict(training)
    training = Training(epochs=1, batch_size=BATCH, shuffle=False, **options)
    outcome = train(model, training, examples, backend=backend)

    weights = {name: torch.tensor(value).double() for name, value in model.parameters.items()}
    learned = [w.requires_grad_() for name, w in weights.items() if "running" not in name]
    stepper = (optimizer or partial(optim.SGD, lr=0.1))(learned)
    schedule = optim.lr_scheduler.LambdaLR(stepper, rate_factor)
    inputs, targets = torch.tensor(examples.inputs["input"]), torch.tensor(examples.targets)
    inputs, targets = (t.double() if t.is_floating_point() else t for t in (inputs, targets))
    lengths, total = torch.tensor(examples.lengths.get("input", np.zeros(len(inputs)))), 0
    for x, y, length in zip(*(t.split(BATCH) for t in (inputs, targets, lengths)), strict=True):
        stepper.zero_grad()
        value = criterion(forward(weights, x, length), y)
        value.backward()
        before_step(weights)
        stepper.step()
        schedule.step()
        total += value.item() * len(x)

    expected = {name: weight.detach().numpy() for name, weight in weights.items()}
    assert_close(outcome.model.parameters, expected, 2e-5)
    assert outcome.error == pytest.approx(total / len(inputs), rel=1e-5)


def affine(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def two_layers(activation=torch.tanh):
    return lambda weights, x, _: affine(weights, 1, activation(affine(weights, 0, x)))


TWO_LAYERS = [dense(7, "tanh"), dense(3)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"type": "sgd", "momentum": 0.9}, partial(optim.SGD, lr=0.01, momentum=0.9)),
        # At a constant rate, dampening only shrinks classical momentum's steps.
        (
            {"type": "sgd", "learning_rate": 0.1, "momentum": 0.9, "dampened": True},
            partial(optim.SGD, lr=0.01, momentum=0.9),
        ),
        ({"type": "adam", "learning_rate": 0.01}, partial(optim.Adam, lr=0.01)),
        (
            {"type": "adam", "beta1": 0, "beta2": 0.9, "epsilon": 0.1},
            partial(optim.Adam, betas=(0.0, 0.9), eps=0.1),
        ),
        ({"type": "adamw", "learning_rate": 0.01}, partial(optim.AdamW, lr=0.01)),
        ({"type": "rmsprop"}, partial(optim.RMSprop, lr=0.001, alpha=0.9)),
        ({"type": "adadelta"}, partial(optim.Adadelta, rho=0.95)),
    ],
    ids=["momentum", "dampened", "adam", "adam tuned", "adamw", "rmsprop", "adadelta"],
)
def test_optimizers(backend, ours, theirs):
    check(backend, TWO_LAYERS, two_layers(), optimizer=theirs, training={"optimizer": ours})


@pytest.mark.parametrize(("name", "theirs"), [("adam", optim.Adam), ("adamw", optim.AdamW)])
def test_weight_decay_after_clipping(backend, name, theirs):
    check(
        backend,
        TWO_LAYERS,
        two_layers(),
        optimizer=partial(theirs, weight_decay=0.3),
        before_step=lambda weights: torch.nn.utils.clip_grad_norm_(weights.values(), 0.6),
        training={"optimizer": {"type": name}, "weight_decay": 0.3, "clip_norm": 0.6},
    )


def test_l1_and_l2_touch_weights_only(backend):
    def penalize(weights):
        matrices = [weights["0.weight"], weights["1.weight"]]
        sum(0.01 * w.abs().sum() + 0.2 / 2 * w.square().sum() for w in matrices).backward()

    check(backend, TWO_LAYERS, two_layers(), before_step=penalize, training={"l1": 0.01, "l2": 0.2})


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ({"type": "step", "gamma": 0.5, "stepsize": 3}, lambda i: 0.5 ** (i // 3)),
        ({"type": "exponential", "gamma": 0.8}, lambda i: 0.8**i),
        ({"type": "cosine"}, lambda i: np.cos(np.pi * i / STEPS / 2) ** 2),
        (
            {"type": "cyclic", "cycles": 2},
            lambda i: np.sin(np.pi * np.log2(1 + 3 * i / STEPS)) ** 2,
        ),
        ({"type": "cosine", "steps": 6}, lambda i: np.cos(np.pi * min(i, 6) / 12) ** 2),
        ({"type": "fixed", "warmup_steps": 4}, lambda i: min((i + 1) / 4, 1)),
    ],
)
def test_schedules(backend, schedule, factor):
    check(backend, TWO_LAYERS, two_layers(), rate_factor=factor, training={"schedule": schedule})


@pytest.mark.parametrize(
    "name",
    ["sigmoid", "relu", "leaky_relu", "elu", "selu", "gelu", "mish", "softplus", "hard_swish"],
)
def test_activations(backend, name):
    theirs = getattr(functional, name.replace("hard_", "hard"))
    check(backend, [dense(7, name), dense(3)], two_layers(theirs))


@pytest.mark.parametrize(
    ("loss", "criterion", "ending"),
    [
        ("mae", functional.l1_loss, "linear"),
        ("huber", functional.huber_loss, "linear"),
        ("cross_entropy", functional.cross_entropy, "linear"),
        ("cross_entropy", functional.cross_entropy, "softmax"),
        ("cross_entropy", functional.cross_entropy, "log_softmax"),
        ("binary_cross_entropy", functional.binary_cross_entropy_with_logits, "linear"),
        ("binary_cross_entropy", functional.binary_cross_entropy_with_logits, "sigmoid"),
    ],
)
def test_losses(backend, loss, criterion, ending):
    check(backend, [*TWO_LAYERS, layer(ending)], two_layers(), loss=loss, criterion=criterion)


def test_quantile_loss(backend):
    def pinball(outputs, targets):
        return torch.maximum(0.8 * (targets - outputs), 0.2 * (outputs - targets)).mean()

    check(backend, TWO_LAYERS, two_layers(), loss=Quantile(level=0.8), criterion=pinball)


def test_poisson_loss(backend):
    def half_deviance(logs, counts):
        least = (counts - torch.xlogy(counts, counts)).mean()
        return functional.poisson_nll_loss(logs, counts) - least

    check(backend, TWO_LAYERS, two_layers(), loss="poisson", criterion=half_deviance)


def reshape(*shape, **options):
    return layer("reshape", shape=shape, **options)


def two_heads(activation):
    return [
        dense(3, activation, name="a"),
        dense(3, activation, name="b", inputs=["input"]),
        layer("concat", inputs=["a", "b"]),
    ]


def max_pool(images):
    padded = functional.max_pool2d(images.permute(0, 3, 1, 2), 3, stride=2, padding=1)
    return padded.permute(0, 2, 3, 1)


# Each has the layers, an input's shape, and the same probabilities in PyTorch.
SIGMOID_ENDINGS = {
    "reshape": (
        [layer("flatten"), dense(6, "sigmoid"), reshape(2, 3)],
        (2, 2),
        lambda w, x: affine(w, 1, x.flatten(1)).sigmoid().reshape(-1, 2, 3),
    ),
    "nested": (
        [dense(3), layer("sequential", layers=["sigmoid", "flatten", "linear"]), reshape(3, 2)],
        (2, 4),
        lambda w, x: affine(w, 0, x).sigmoid().reshape(-1, 3, 2),
    ),
    "concat": (
        two_heads("sigmoid"),
        (4,),
        lambda w, x: torch.cat([affine(w, head, x).sigmoid() for head in "ab"], dim=1),
    ),
    "blocked head": (
        [*two_heads("sigmoid")[:2], layer("concat", inputs=["a", "b"], propagate_down=[1, 0])],
        (4,),
        lambda w, x: torch.cat([affine(w, "a", x), affine(w, "b", x).detach()], dim=1).sigmoid(),
    ),
    "max pooling": (
        [dense(3, "sigmoid"), layer("max_pool2d", size=3, stride=2, padding=1), layer("flatten")],
        (5, 4, 2),
        lambda w, x: max_pool(affine(w, 0, x).sigmoid()).flatten(1),
    ),
    "hidden": (
        [dense(5, "sigmoid"), dense(6), reshape(2, 3)],
        (4,),
        lambda w, x: affine(w, 1, affine(w, 0, x).sigmoid()).sigmoid().reshape(-1, 2, 3),
    ),
    "residual": (
        [dense(4, "sigmoid"), layer("add", inputs=["0", "input"])],
        (4,),
        lambda w, x: (affine(w, 0, x).sigmoid() + x).sigmoid(),
    ),
}
SOFTMAX_ENDINGS = {
    "reshape": (
        [dense(3, "softmax"), layer("flatten"), reshape(2, 2, 3)],
        (4, 2),
        lambda w, x: affine(w, 0, x).softmax(-1).reshape(-1, 2, 2, 3),
    ),
    "log_softmax": (
        [dense(3, "log_softmax"), layer("flatten")],
        (1, 4),
        lambda w, x: affine(w, 0, x).softmax(-1).flatten(1),
    ),
    "concat": (
        [*two_heads("softmax"), reshape(2, 3)],
        (4,),
        lambda w, x: torch.stack([affine(w, head, x).softmax(-1) for head in "ab"], dim=1),
    ),
}


def check_probabilities(backend, layers, shape, probabilities, loss, criterion):
    """Training and prediction both take `probabilities(weights, inputs)` as they are."""
    options = {"loss": loss, "criterion": criterion}
    check(backend, layers, lambda weights, x, _: probabilities(weights, x), shape, **options)

    model, examples = make_case(layers, shape, loss=loss)
    weights = {name: torch.tensor(value) for name, value in model.parameters.items()}
    expected = probabilities(weights, torch.tensor(examples.inputs["input"])).numpy()
    assert_close({"y": model.predict(examples, backend)}, {"y": expected}, 2e-5)


@pytest.mark.parametrize("name", SIGMOID_ENDINGS)
def test_each_output_goes_through_one_sigmoid(backend, name):
    loss, criterion = "binary_cross_entropy", functional.binary_cross_entropy
    check_probabilities(backend, *SIGMOID_ENDINGS[name], loss, criterion)


@pytest.mark.parametrize("name", SOFTMAX_ENDINGS)
def test_each_output_goes_through_one_softmax(backend, name):
    def criterion(probabilities, labels):
        return functional.nll_loss(probabilities.log().flatten(0, -2), labels.flatten())

    check_probabilities(backend, *SOFTMAX_ENDINGS[name], "cross_entropy", criterion)


@pytest.mark.parametrize("direction", ["forward", "both"])
@pytest.mark.parametrize("kind", ["gru", "lstm", "rnn"])
def test_recurrent_layers_on_sequences_of_different_lengths(backend, kind, direction):
    cell = getattr(torch.nn, kind.upper())(3, 5, bidirectional=direction == "both").double()
    ours = {"weight_ih": "weight", "weight_hh": "recurrent_weight"}
    ours |= {"bias_ih": "bias", "bias_hh": "recurrent_bias"}

    def forward(weights, x, lengths):
        tensors = {}
        for name, _ in cell.named_parameters():
            role, suffix = name.split("_l0")
            tensors[name] = weights[f"0.{ours[role]}{suffix and '_backward'}"].t()
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        _, state = torch.func.functional_call(cell, tensors, (packed,))
        return affine(weights, 1, torch.cat(list(state[0] if kind == "lstm" else state), dim=1))

    options = {"layout": "rzn"} if kind == "gru" else {}
    layers = [layer(kind, units=5, direction=direction, **options), dense(2)]
    check(backend, layers, forward, (None, 3))


def test_convolution_and_pooling(backend):
    def convolve(weights, name, x, **options):
        kernel = weights[f"{name}.weight"].permute(3, 2, 0, 1)
        return functional.conv2d(x, kernel, weights[f"{name}.bias"], **options).relu()

    def forward(weights, x, _):
        x = functional.max_pool2d(convolve(weights, 0, x.permute(0, 3, 1, 2), padding=1), 2)
        # "same" puts the odd cell of padding at the bottom and on the right.
        x = convolve(weights, 2, functional.pad(x, (0, 1, 0, 1)), stride=2)
        x = functional.avg_pool2d(x, 2, stride=1, padding=1, count_include_pad=False)
        return affine(weights, 5, x.permute(0, 2, 3, 1).flatten(1))

    layers = [
        layer("conv2d", filters=4, padding="same"),
        layer("max_pool2d"),
        layer("conv2d", filters=3, stride=2, padding="same"),
        layer("avg_pool2d", stride=1, padding=1),
        layer("flatten"),
        dense(2),
    ]
    options = {"loss": "cross_entropy", "criterion": functional.cross_entropy}
    check(backend, layers, forward, (9, 12, 3), **options)


def test_embedding_and_normalization(backend):
    def forward(weights, x, _):
        x = functional.embedding(x, weights["0.weight"])
        x = functional.layer_norm(x, (4,), weights["1.scale"], weights["1.shift"]).flatten(1).tanh()
        # PyTorch's running variance is the unbiased one; ours is the batch's own.
        for name, statistic in (("mean", x.mean(0)), ("variance", x.var(0, unbiased=False))):
            weights[f"4.running_{name}"].lerp_(statistic.detach(), 0.01)
        return functional.batch_norm(x, None, None, weights["4.scale"], weights["4.shift"], True)

    layers = [layer("embedding", vocabulary=20, units=4)]
    layers += [layer(kind) for kind in ("layer_norm", "flatten", "tanh", "batch_norm")]
    check(backend, layers, forward, (3,))


def test_row_weights_scale_each_rows_loss(backend):
    model, examples = make_case([dense(3)], loss="cross_entropy")
    class_weights = np.array([1, 5, 0.2])
    weighted = replace(examples, weights=class_weights[examples.targets])
    outcome = train(model, Training(epochs=1), weighted, backend=backend)

    logits = torch.tensor(affine(model.parameters, 0, examples.inputs["input"])).double()
    targets, weights = torch.tensor(examples.targets), torch.tensor(class_weights)
    losses = functional.cross_entropy(logits, targets, weights, reduction="none")
    assert outcome.error == pytest.approx(losses.mean().item(), rel=1e-5)
