"""The HTTP status of each kind of `Problem`."""

from http import HTTPStatus

from epochal.problems import Problem, TooLarge

_CODES = {
    HTTPStatus.BAD_REQUEST: ["bad_request"],
    HTTPStatus.UNAUTHORIZED: ["unauthorized"],
    HTTPStatus.FORBIDDEN: ["predict_only", "foreign_host", "foreign_origin"],
    HTTPStatus.NOT_FOUND: [
        "not_found",
        "dataset_not_found",
        "job_not_found",
        "model_not_found",
        "sweep_not_found",
    ],
    HTTPStatus.METHOD_NOT_ALLOWED: ["method_not_allowed"],
    HTTPStatus.CONFLICT: [
        "in_use",
        "incompatible_version",
        "job_unfinished",
        "model_serving",
        "newer_dataset",
        "sweep_unfinished",
    ],
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: ["body_too_large"],
    HTTPStatus.TOO_MANY_REQUESTS: ["queue_full"],
    HTTPStatus.INTERNAL_SERVER_ERROR: ["internal_error"],
    HTTPStatus.SERVICE_UNAVAILABLE: ["busy", "database_unavailable", "disk_full"],
}
_STATUS_OF_CODE = {code: status for status, codes in _CODES.items() for code in codes}


def status_of(problem: Problem) -> HTTPStatus:
    if isinstance(problem, TooLarge):
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    if problem.field is not None and problem.code.endswith("_not_found"):
        return HTTPStatus.UNPROCESSABLE_ENTITY  # an invalid field, not a missing resource
    return _STATUS_OF_CODE.get(problem.code, HTTPStatus.UNPROCESSABLE_ENTITY)
