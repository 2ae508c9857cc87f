"""The peer that a user would write: async FastAPI, pydantic and NumPy, in the folder's weights."""

import numpy as np
from fastapi import FastAPI
from network import probabilities_of
from pydantic import BaseModel

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


class Question(BaseModel):
    inputs: list[list[float]]


class Answer(BaseModel):
    predictions: list[int]
    probabilities: list[list[float]]


@app.post("/predict")
async def predict(question: Question) -> Answer:
    probabilities = probabilities_of(np.array(question.inputs, np.float32))
    return Answer(
        predictions=probabilities.argmax(axis=1).tolist(), probabilities=probabilities.tolist()
    )
