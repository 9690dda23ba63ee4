"""From a traced JAX program to an ONNX graph of standard operators. Each module of rules adds to `RULES`."""

from jaxrot.emitter import control, elementwise, indexing, layers, reductions, shapes, suppression  # noqa: F401
from jaxrot.emitter.graph import Graph
from jaxrot.emitter.interpreter import emit
from jaxrot.emitter.model import to_model
from jaxrot.emitter.values import Value, dense

__all__ = ["Graph", "Value", "dense", "emit", "to_model"]
