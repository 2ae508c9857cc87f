"""From the graph's input tensors to numbers."""

from collections.abc import Iterator

from epochal.features.encoders import Category
from epochal.formats.onnx.nodes import FLOAT, INT64, ML_DOMAIN, Nodes, OnnxValue
from epochal.formats.values import Level
from epochal.tables.levels import UNSEEN, LevelIndex
from epochal.tables.spelling import MISSING_VALUES, PADDING, TRUTH, label_key
from gpu_engine.graph.values import TIME_AXIS, Extents

_MOST_LEVELS_PADDED = 1000


def joined_columns(nodes: Nodes, columns: list[OnnxValue]) -> OnnxValue:
    return nodes.add("Concat", *columns, axis=-1) if len(columns) > 1 else columns[0]


def level_numbers(nodes: Nodes, labels: OnnxValue, value: Level) -> OnnxValue:
    encoder = value.encoder
    index = LevelIndex(encoder.levels, encoder.match_case)
    found = {
        label: value.numbers[index.find(label.strip(PADDING))] for label in _spellings(encoder)
    }
    unseen = value.numbers[UNSEEN]
    # A table cannot be empty, so the empty string is always in it.
    table = {label: number for label, number in found.items() if number != unseen or not label}
    return nodes.add(
        "LabelEncoder",
        labels,
        type=FLOAT,
        domain=ML_DOMAIN,
        keys_strings=list(table),
        values_floats=list(map(float, table.values())),
        default_float=float(unseen),
    )


def _spellings(encoder: Category) -> Iterator[str]:
    """The usual ways to write each level and a gap. ONNX can only compare whole strings."""
    forms = ["{}", " {}", "{} ", " {} "] if len(encoder.levels) <= _MOST_LEVELS_PADDED else ["{}"]
    for label in [*encoder.levels, *TRUTH, *sorted(MISSING_VALUES), "NaN"]:
        key = label_key(label, match_case=True)
        cases = [label, key, key.lower(), key.upper(), key.title(), key.capitalize()]
        for spelling in [*cases, f"{key}.0"]:
            yield from (form.format(spelling) for form in forms)


def times(nodes: Nodes, sequences: OnnxValue) -> OnnxValue:
    steps = nodes.add("Shape", sequences, type=INT64, start=TIME_AXIS, end=TIME_AXIS + 1)
    counted = nodes.add("Range", nodes.constant(0), nodes.add("Squeeze", steps), nodes.constant(1))
    return nodes.cast(counted, sequences.type)


def real_steps(nodes: Nodes, sequences: OnnxValue, shape: Extents) -> OnnxValue:
    """For each row, its steps up to the last that holds a number, and at least one."""
    one = nodes.constant(1, sequences.type)
    counts = nodes.reshape(
        nodes.add("Add", times(nodes, sequences), one), [-1, *[1] * len(shape[2:])]
    )
    counted = nodes.add("Where", nodes.add("IsNaN", sequences), one, counts, type=sequences.type)
    return nodes.add("ReduceMax", counted, nodes.constant(range(1, len(shape))), keepdims=0)
