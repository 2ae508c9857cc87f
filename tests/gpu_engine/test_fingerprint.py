from gpu_engine import Training
from gpu_engine.graph.fingerprint import fingerprint
from gpu_engine.session import TRAIN, loss_program
from tests.gpu_engine.cases import dense, layer, make_case


def fingerprint_of(layers, shape=(4, 4), **options):
    forward = make_case(layers, shape)[0].lower(training=True)
    program = loss_program(forward, Training(**options), 100, labels=False, weighted=False)
    return fingerprint({TRAIN: program})


def test_programs_built_apart_have_one_fingerprint():
    layers = [layer("gru", units=3), layer("dropout"), dense(2, "relu")]
    assert fingerprint_of(layers) == fingerprint_of(layers, seed=1, epochs=7)


def test_any_difference_in_what_is_computed_changes_it():
    variants = [
        fingerprint_of([dense(4)]),
        fingerprint_of([dense(4)], batch_size=8),
        fingerprint_of([dense(4)], optimizer={"type": "adam", "beta1": 0.8}),
        fingerprint_of([dense(4, name="other")]),
        fingerprint_of([dense(4, "tanh")]),
        fingerprint_of([layer("gru", units=4)]),
        fingerprint_of([layer("gru", units=4, layout="rzn")]),
        fingerprint_of([layer("gru", units=4, direction="backward")]),
        fingerprint_of([dense(4, name="a"), layer("concat", inputs=["a", "input"])]),
        fingerprint_of([dense(4, name="a"), layer("concat", inputs=["input", "a"])]),
    ]
    assert len(set(variants)) == len(variants)
