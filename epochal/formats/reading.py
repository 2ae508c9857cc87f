"""A model file as a user sends it: Epochal's, brain.js's, or something else by mistake."""

from epochal.formats.brainjs import importing
from epochal.json_limits import check_json
from epochal.limits import Limits
from epochal.model import foreign
from epochal.model.document import TrainedModel, parse_document


def read_model(data: bytes, limits: Limits, as_written: bool = False) -> TrainedModel:
    foreign.refuse_by_beginning(data)
    check_json(data, limits)
    document = parse_document(data)
    if importing.is_brainjs(document):
        return importing.read(document, as_written, limits)
    return TrainedModel.from_document(document, limits)
