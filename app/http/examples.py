"""What the OpenAPI page shows that each route answers, and the files that routes take."""

import json
from typing import Any

JSON = "application/json"

_DATASET_ID = "dataset_06643712102cc35e76db50"
_JOB_ID = "job_0664371210e1dc8b4d2376"
_MODEL_ID = "model_066437121e79759bce4b54"
_CLASSES = ["Adelie", "Chinstrap", "Gentoo"]

_DATASET = {
    "id": _DATASET_ID,
    "name": "penguins.csv",
    "rows": 344,
    "columns": [
        {
            "name": "species",
            "type": "category",
            "missing": 0,
            "distinct": 3,
            "top": [{"label": "Adelie", "rows": 152}, {"label": "Gentoo", "rows": 124}],
        },
        {"name": "bill_length_mm", "type": "number", "missing": 2, "min": 32.1, "max": 59.6},
    ],
    "reading": {"format": "csv", "encoding": "utf-8", "delimiter": ",", "decimal": "."},
    "warnings": [],
    "created_at": "2026-03-02T09:30:00Z",
}

_SCORES = {
    "accuracy": 0.754,
    "balanced_accuracy": 0.63,
    "log_loss": 0.52,
    "auc": 0.88,
    "baseline": {"accuracy": 0.435, "balanced_accuracy": 0.333, "log_loss": 1.05, "auc": 0.5},
}
_METRICS = {"error": 0.51, "training_rows": 275, "validation_rows": 69, **_SCORES}

_QUEUED_JOB = {
    "id": _JOB_ID,
    "status": "queued",
    "attempt": 0,
    "device": None,
    "progress": {"epoch": 0, "epochs": 50, "samples_per_s": None, "eta_s": None},
    "metrics": None,
    "stop_reason": None,
    "model_id": None,
    "sweep_id": None,
    "parent_id": None,
    "fold": None,
    "error": None,
    "warnings": [],
    "columns": [
        {"name": "species", "type": "category", "use": "target"},
        {"name": "bill_length_mm", "type": "number", "use": "feature"},
    ],
    "spec": {
        "name": "penguins",
        "dataset": _DATASET_ID,
        "target": "species",
        "task": "classification",
        "network": {"layers": [{"type": "dense", "units": 3}]},
        "training": {"epochs": 50, "loss": "cross_entropy", "validation": 0.2, "seed": 0},
    },
    "created_at": "2026-03-02T09:30:01Z",
    "started_at": None,
    "finished_at": None,
}
_ENDED_JOB = _QUEUED_JOB | {
    "attempt": 1,
    "device": "cpu",
    "started_at": "2026-03-02T09:30:01Z",
    "finished_at": "2026-03-02T09:30:03Z",
}
_JOB = _ENDED_JOB | {
    "status": "succeeded",
    "progress": {"epoch": 50, "epochs": 50, "samples_per_s": 250000, "eta_s": 0},
    "metrics": _METRICS,
    "stop_reason": "epochs",
    "model_id": _MODEL_ID,
}

_MODEL = {
    "id": _MODEL_ID,
    "name": "penguins",
    "version": 1,
    "serving": True,
    "job_id": _JOB_ID,
    "task": "classification",
    "target": "species",
    "classes": _CLASSES,
    "inputs": [{"name": "bill_length_mm", "type": "number"}],
    "layers": [{"name": "0", "type": "dense", "shape": [3], "parameters": 9}],
    "parameters": 9,
    "members": 1,
    "metrics": _METRICS,
    "warnings": [],
    "created_at": "2026-03-02T09:30:03Z",
}

_BRAINJS_MODEL = {
    "type": "NeuralNetwork",
    "sizes": [2, 1],
    "layers": [{"weights": [], "biases": []}, {"weights": [[5.1, 5.1]], "biases": [-7.7]}],
    "trainOpts": {"activation": "sigmoid"},
}

_EVALUATION = {
    "model_id": _MODEL_ID,
    "rows": 69,
    "metrics": _SCORES,
    "confusion_matrix": {"labels": _CLASSES, "counts": [[29, 0, 1], [1, 0, 13], [2, 0, 23]]},
    "worst_rows": [{"row": 12, "expected": "Chinstrap", "predicted": "Adelie", "loss": 2.4}],
    "sample": None,
    "feature_importance": [{"column": "bill_length_mm", "importance": 1.8}],
    "warnings": [],
}

_PREDICTIONS = {
    "model_id": _MODEL_ID,
    "predictions": ["Gentoo"],
    "probabilities": [{"Adelie": 0.02, "Chinstrap": 0.37, "Gentoo": 0.61}],
    "warnings": [],
}
_PREDICTIONS_CSV = """\
prediction,probability_Adelie,probability_Chinstrap,probability_Gentoo,row
Gentoo,0.02,0.37,0.61,2
"""

_HELD_OUT = _PREDICTIONS | {"rows": [2], "expected": ["Adelie"]}
_HELD_OUT_CSV = """\
row,expected,prediction,probability_Adelie,probability_Chinstrap,probability_Gentoo
2,Adelie,Gentoo,0.02,0.37,0.61
"""

_SWEEP_SUMMARY = {
    "id": "sweep_066437121f05b1d2c7a940",
    "status": "succeeded",
    "name": "penguins",
    "metric": "log_loss",
    "direction": "minimize",
    "progress": {"trials": 1, "ended": 1},
    "best_trial": 1,
    "best_score": 0.52,
    "best_model_id": _MODEL_ID,
    "error": None,
    "warnings": [],
    "spec": {"job": _QUEUED_JOB["spec"], "space": {"training.batch_size": [16, 32]}, "trials": 1},
    "created_at": "2026-03-02T09:30:01Z",
    "finished_at": "2026-03-02T09:30:03Z",
}
_TRIAL = {
    "number": 1,
    "status": "succeeded",
    "params": {"training.batch_size": 16},
    "score": 0.52,
    "job_id": _JOB_ID,
    "model_id": _MODEL_ID,
    "error": None,
}
_SWEEP = _SWEEP_SUMMARY | {"trials": [_TRIAL]}
_QUEUED_SWEEP = _SWEEP | {
    "status": "queued",
    "progress": {"trials": 1, "ended": 0},
    "trials": [],
    **dict.fromkeys(["best_trial", "best_score", "best_model_id", "finished_at"]),
}

_LABELS = {"name": "prediction", "datatype": "BYTES", "shape": [-1, 1]}
_TENSORS = {
    "name": "penguins",
    "versions": ["1", "2"],
    "platform": "epochal",
    "inputs": [{"name": "bill_length_mm", "datatype": "FP64", "shape": [-1, 1]}],
    "outputs": [_LABELS, {"name": "probabilities", "datatype": "FP64", "shape": [-1, 3]}],
}
_INFERENCE = {
    "id": "request_0664371a52c0e3f1b87d05",
    "model_name": "penguins",
    "parameters": {"model_id": _MODEL_ID},
    "outputs": [_LABELS | {"shape": [1, 1], "data": ["Gentoo"]}],
}
_SERVER = {"name": "epochal", "version": "0.1.0", "extensions": ["binary_tensor_data"]}
_SERVER_STATE, _MODEL_STATE = {"live": True, "ready": True}, {"name": "penguins", "ready": True}

_WORKER = {
    "id": "worker_06643700c3cdd3418db34f",
    "host": "trainer-1",
    "pid": 4021,
    "device": "cpu",
    "gpu": None,
    "threads": 8,
    "job": _JOB_ID,
    "started_at": "2026-03-02T09:00:00Z",
}

_POINTS = [
    {"epoch": 1, "loss": 1.02, "val_loss": 0.97},
    {"epoch": 2, "loss": 0.9, "val_loss": 0.88},
]
_EVENTS = """\
event: point
data: {"epoch":1,"loss":1.02,"val_loss":0.97}
id: 1

"""


def _page(item: object) -> dict[str, object]:
    return {"items": [item], "next": None}


PROBLEM = {
    "type": "about:blank",
    "title": "Unprocessable Content",
    "status": 422,
    "code": "unknown_field",
    "detail": "'traget' is not known. Did you mean 'target'?",
    "field": "traget",
}

_DRIFT = {
    "model_id": _MODEL_ID,
    "rows": 1200,
    "drifted": True,
    "columns": [
        {
            "column": "bill_length_mm",
            "score": 3.62,
            "drifted": True,
            "detail": "below 36.55: 10% of the training rows, 100% of these",
        },
        {"column": "island", "score": 0, "drifted": False, "detail": None},
    ],
}

# By the name of the route's function, and then by media type.
ANSWERS: dict[str, dict[str, Any]] = {
    "upload_dataset": {JSON: _DATASET},
    "list_datasets": {JSON: _page(_DATASET)},
    "get_dataset": {JSON: _DATASET},
    "list_dataset_rows": {
        JSON: _page({"row": 2, "values": {"species": "Adelie", "bill_length_mm": 39.1}})
    },
    "submit_job": {JSON: _QUEUED_JOB},
    "list_jobs": {JSON: _page(_JOB)},
    "get_job": {JSON: _JOB},
    "get_curve": {JSON: {"points": _POINTS}},
    "follow_job": {"text/event-stream": _EVENTS},
    "cancel_job": {JSON: _ENDED_JOB | {"status": "cancelled"}},
    "submit_sweep": {JSON: _QUEUED_SWEEP},
    "list_sweeps": {JSON: _page(_SWEEP_SUMMARY)},
    "get_sweep": {JSON: _SWEEP},
    "cancel_sweep": {JSON: _SWEEP | {"status": "cancelled"}},
    "import_model": {JSON: _MODEL | {"job_id": None}},
    "list_models": {JSON: _page(_MODEL)},
    "get_model": {JSON: _MODEL},
    "set_serving_version": {JSON: _MODEL},
    "export_model": {JSON: _BRAINJS_MODEL, "text/javascript": "export function predict(rows) {}"},
    "get_model_schema": {"application/schema+json": {"title": "Epochal model", "type": "object"}},
    "evaluate_model": {JSON: _EVALUATION},
    "predict": {JSON: _PREDICTIONS, "text/csv": _PREDICTIONS_CSV},
    "get_held_out": {JSON: _HELD_OUT, "text/csv": _HELD_OUT_CSV},
    "describe_server": {JSON: _SERVER},
    "probe_liveness": {JSON: _SERVER_STATE},
    "probe_readiness": {JSON: _SERVER_STATE},
    "describe_model": {JSON: _TENSORS},
    "describe_version": {JSON: _TENSORS},
    "probe_model": {JSON: _MODEL_STATE},
    "probe_version": {JSON: _MODEL_STATE},
    "infer": {JSON: _INFERENCE},
    "infer_with_version": {JSON: _INFERENCE | {"model_version": "2"}},
    "prune_old": {
        JSON: {
            "dry_run": True,
            "models": [_MODEL_ID],
            "sweeps": [],
            "jobs": [_JOB_ID],
            "datasets": [],
        }
    },
    "measure_drift": {JSON: _DRIFT},
    "get_traffic_drift": {JSON: _DRIFT},
    "list_workers": {JSON: _page(_WORKER)},
    "get_metrics": {"text/plain": "# TYPE epochal_database_up gauge\nepochal_database_up 1.0\n"},
    "check_health": {JSON: {"status": "ok"}},
    "check_readiness": {JSON: {"status": "ok", "redis": None, "warnings": []}},
}

_TABLE = "species,bill_length_mm\nAdelie,39.1\nGentoo,49.0\n"

FILES = {"upload_dataset": _TABLE, "predict": _TABLE, "import_model": json.dumps(_BRAINJS_MODEL)}
