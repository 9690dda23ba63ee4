"""onnxruntime, without its telemetry and within the cores that the process may use."""

import os
from pathlib import Path
from typing import Any


def open_session(model: Path | bytes) -> Any:
    """An `InferenceSession` on the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when onnxruntime starts.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    if hasattr(os, "sched_getaffinity") and len(cores := os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        # Left alone, it would pin a thread to each of the machine's cores.
        options.intra_op_num_threads = len(cores)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Reading and merging need the cores too.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
