"""Starts ONNX Runtime's sessions, each on one thread, so that each core can run its own."""

from __future__ import annotations

import os
from typing import Any


def start_session(model: bytes) -> Any:
    """Returns an `InferenceSession` for the bytes of an ONNX model."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Otherwise each of many sessions would keep its own working memory.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # It keeps the bytes only to start again with another provider, and they hold every weight.
    session.disable_fallback()
    session._model_bytes = None
    return session
