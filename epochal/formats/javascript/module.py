"""The module's text: the shared scripts, the model's entry functions, and its data."""

from importlib.resources import files
from typing import Any

from epochal.features import broken_input
from epochal.features.encoders import Category, Datetime, Encoder, Keys, Numbers, Tensor
from epochal.features.schema import ColumnSchema
from epochal.features.tags import Tags
from epochal.features.targets import TAG_THRESHOLD, Classes, Target
from epochal.formats.graphs import Graphs
from epochal.formats.javascript.functions import JAVASCRIPT, Functions, literal
from epochal.kinds import kind_of_model
from epochal.model.document import ModelFile, TrainedModel
from epochal.tables.levels import UNSEEN, LevelIndex
from epochal.tables.spelling import MISSING_LABELS, MISSING_VALUES, PADDING, TRUTH
from epochal.tables.values import LARGEST
from gpu_engine.graph.order import leaves
from gpu_engine.graph.values import Input, State, Value
from gpu_engine.tensors import TensorDocument

_HEADING = """\
// A model exported by Epochal. It needs no other code, in Node.js or in a browser:
//
//   import { predict } from "./model.mjs";
//   const { predictions, probabilities, warnings } = predict(rows);
"""
_SCRIPT_FOR = {"datetime": "dates.js", "text": "text.js"}
_SPELLING = f"""\
const SPELLING = {{
  truth: new Map({literal(list(TRUTH.items()))}),
  missingLabels: new Set({literal(sorted(MISSING_LABELS))}),
  missingValues: new Set({literal(sorted(MISSING_VALUES))}),
  padding: {literal(PADDING)},
  largest: {LARGEST},
}};
"""
_BROKEN_INPUT = f"""\
const BROKEN_INPUT = {{
  fewestRows: {broken_input.FEWEST_ROWS_TO_COMPARE},
  fewestNumbers: {broken_input.FEWEST_NUMBERS_FOR_SPREAD},
  moreGaps: {broken_input.MORE_GAPS},
  standardErrors: {broken_input.STANDARD_ERRORS},
}};
"""


def write(model: TrainedModel, model_id: str) -> bytes:
    graphs, columns = Graphs.of(model, JAVASCRIPT), model.file.preprocessing.columns
    functions = Functions()
    inputs, weights = leaves([graphs.prediction], Input), leaves([graphs.prediction], State)
    given: dict[Value, str] = {value: f"inputs[{at}]" for at, value in enumerate(inputs)}
    given |= {value: f"weights[{at}]" for at, value in enumerate(weights)}
    types = {column.type for column in columns}
    scripts = [
        "rows.js",
        "tensors.js",
        *(_SCRIPT_FOR[entry] for entry in _SCRIPT_FOR if entry in types),
    ]
    parts = [
        _HEADING,
        _script("answers.js"),
        functions.write("function encode(cells)", {}, [graphs.feeds[x.name] for x in inputs]),
        functions.write("function network(inputs, weights)", given, [graphs.prediction]),
        functions.write("function decode(outputs)", {graphs.mean: "outputs"}, graphs.decoded),
        *map(_script, scripts),
        "// The model's data.\n",
        _SPELLING,
        _BROKEN_INPUT,
        _description(model.file, model_id),
        "".join(f"const {name} = {source};\n" for source, name in functions.constants.items()),
        _weights(model, [value.name for value in weights]),
    ]
    return "\n".join(parts).encode()


def _script(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _description(file: ModelFile, model_id: str) -> str:
    kind = kind_of_model(file)
    encoders = {
        name: encoder
        for each in file.preprocessing.inputs
        for encoder in each.encoders
        for name in encoder.columns
    }
    columns = [_column(column, encoders.get(column.name)) for column in file.preprocessing.columns]
    return f"""\
const MODEL = {{
  id: {literal(model_id)},
  isClassification: {literal(file.task == "classification")},
  isPerStep: {literal(file.per_step is not None)},
  hasLikely: {literal(kind.names_likely_output(file))},
  imputes: {literal(kind.imputes)},
  columns: {_lines(list(map(literal, columns)))},
  targets: {_lines([literal(_target(target)) for target in file.targets])},
}};
"""


def _column(column: ColumnSchema, encoder: Encoder | None) -> dict[str, Any]:
    notation = column.notation
    entry: dict[str, Any] = {"name": column.name, "type": column.type, "shape": column.shape}
    entry |= {
        "decimal": notation.decimal,
        "unit": notation.unit,
        "flags": notation.flags or None,
        "dateFormat": notation.date_format,
    }
    if notation.missing or (notation.gaps and column.type != "category"):
        entry["gaps"] = [*notation.missing, *(notation.gaps if column.type != "category" else ())]
    entry |= {"clock": notation.clock or None, "binary": notation.binary or None}
    entry |= {"firstYear": notation.first_year, "zone": notation.zone, "offsets": notation.offsets}
    if isinstance(encoder, Category | Tags):
        index = LevelIndex(encoder.levels, encoder.match_case)
        labels = dict.fromkeys([*encoder.levels, *TRUTH, *sorted(MISSING_VALUES - MISSING_LABELS)])
        entry["levels"] = [(label, at) for label in labels if (at := index.find(label)) != UNSEEN]
        entry["matchCase"] = encoder.match_case
    if isinstance(encoder, Tags):
        entry["width"] = encoder.width
    if isinstance(encoder, Keys):
        entry["keys"] = encoder.keys
    if isinstance(encoder, Numbers | Datetime | Tensor | Keys) and encoder.ranges:
        is_shared = isinstance(encoder, Numbers)
        part = [encoder.columns.index(column.name)] if is_shared else slice(None)
        entry["low"], entry["high"] = (ends[part].tolist() for ends in encoder.ranges.bounds)
    if isinstance(encoder, Tensor) and encoder.extent:
        entry["extent"] = encoder.extent.bounds
    if encoder:
        entry["usualGaps"] = encoder.usual_gaps[encoder.columns.index(column.name)]
    return {key: value for key, value in entry.items() if value is not None}


def _target(target: Target) -> dict[str, Any]:
    entry = {"name": target.column.name, "names": target.names}
    if isinstance(target, Classes):
        return entry | {"classes": target.classes, "weights": target.choice_weights}
    if target.are_tags:
        return entry | {"tags": target.keys, "threshold": TAG_THRESHOLD}
    return entry | {"keys": target.keys, "shape": target.column.shape or ()}


def _weights(model: TrainedModel, names: list[str]) -> str:
    members = []
    for member in model.members:
        tensors = (TensorDocument.of(member.parameters[name]) for name in names)
        members.append(_lines([literal([tensor.shape, tensor.data]) for tensor in tensors]))
    return "const WEIGHTS = [\n" + "".join(f"  {entry},\n" for entry in members) + "];\n"


def _lines(items: list[str]) -> str:
    return "[\n" + "".join(f"    {item},\n" for item in items) + "  ]"
