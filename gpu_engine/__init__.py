"""Epochal's engine: define a network, train it as generated native code, and predict."""

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.choosing import Placement
from gpu_engine.backends.cores import usable_cores
from gpu_engine.backends.cuda.device import GpuLost, GpuOutOfMemory
from gpu_engine.backends.cuda.discovery import GpuInfo, discover_gpus, find_gpus
from gpu_engine.backends.interface import Backend
from gpu_engine.backends.selection import DeviceUnavailable, select_backend
from gpu_engine.checkpoint import Checkpoint, StopReason, UnreadableCheckpoint
from gpu_engine.definition.activations import ActivationSettings
from gpu_engine.definition.base import OMIT_IF_NONE, Definition, DefinitionError, Shape
from gpu_engine.definition.layers.base import Layer
from gpu_engine.definition.layers.dense import Dense, Dropout, Embedding
from gpu_engine.definition.layers.image import AvgPool2d, Conv2d, MaxPool2d
from gpu_engine.definition.layers.merging import Add, Concat
from gpu_engine.definition.layers.normalization import BatchNorm, LayerNorm
from gpu_engine.definition.layers.recurrent import Gru, Lstm, Rnn
from gpu_engine.definition.layers.shaping import Flatten, GlobalAvgPool, Reshape
from gpu_engine.definition.losses import Loss, Quantile
from gpu_engine.definition.network import Network, Sequential
from gpu_engine.definition.optimizers import (
    AdaDelta,
    Adam,
    AdamW,
    BrainjsMomentum,
    Optimizer,
    RmsProp,
    Sgd,
)
from gpu_engine.definition.schedules import Cosine, Exponential, Fixed, Schedule, Step
from gpu_engine.definition.scope import LayerSummary
from gpu_engine.definition.training import Training
from gpu_engine.differentiation import Gradients, differentiate
from gpu_engine.ensemble import ensemble_mean
from gpu_engine.examples import Examples
from gpu_engine.model import Model, ModelDocument
from gpu_engine.predictor import Predictor, WouldBlock, prediction_memory
from gpu_engine.sizing import Summary, estimate_memory, summarize
from gpu_engine.trainer import CurvePoint, Diverged, Outcome, Progress, train
from gpu_engine.webnn import gru, gru_cell

__all__ = [
    "OMIT_IF_NONE",
    "ActivationSettings",
    "AdaDelta",
    "Adam",
    "AdamW",
    "Add",
    "ArrayBackend",
    "AvgPool2d",
    "Backend",
    "BatchNorm",
    "BrainjsMomentum",
    "Checkpoint",
    "Concat",
    "Conv2d",
    "Cosine",
    "CurvePoint",
    "Definition",
    "DefinitionError",
    "Dense",
    "DeviceUnavailable",
    "Diverged",
    "Dropout",
    "Embedding",
    "Examples",
    "Exponential",
    "Fixed",
    "Flatten",
    "GlobalAvgPool",
    "GpuInfo",
    "GpuLost",
    "GpuOutOfMemory",
    "Gradients",
    "Gru",
    "Layer",
    "LayerNorm",
    "LayerSummary",
    "Loss",
    "Lstm",
    "MaxPool2d",
    "Model",
    "ModelDocument",
    "Network",
    "Optimizer",
    "Outcome",
    "Placement",
    "Predictor",
    "Progress",
    "Quantile",
    "Reshape",
    "RmsProp",
    "Rnn",
    "Schedule",
    "Sequential",
    "Sgd",
    "Shape",
    "Step",
    "StopReason",
    "Summary",
    "Training",
    "UnreadableCheckpoint",
    "WouldBlock",
    "differentiate",
    "discover_gpus",
    "ensemble_mean",
    "estimate_memory",
    "find_gpus",
    "gru",
    "gru_cell",
    "prediction_memory",
    "select_backend",
    "summarize",
    "train",
    "usable_cores",
]
