"""The layers. A subclass of `Layer` with a `type` in any of these modules is ready to use."""

from gpu_engine.definition.layers import dense, image, merging, normalization, recurrent, shaping

__all__ = ["dense", "image", "merging", "normalization", "recurrent", "shaping"]
