"""What to install, when the light environment of an ONNX export meets work that needs more."""

from collections.abc import Iterator
from contextlib import contextmanager

from data_pipeline.errors import InputError

_FULL = (
    "The light install only runs what `export --format=onnx` wrote. "
    "For everything else, run `pip install .` in jaxrot's folder."
)
_HEAVY = "flax jax onnx optax orbax pyarrow safetensors scipy tensorboardX tensorflow tensorflow_datasets"
_REMEDIES = dict.fromkeys(_HEAVY.split(), _FULL)
_REMEDIES |= {name: f"Run `pip install {name}`." for name in ("onnxruntime", "pyogrio")}


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    """Turns the failed import of one of jaxrot's dependencies into an InputError."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _REMEDIES:
            raise
        raise InputError(f"This needs {error.name}, which is not installed. {_REMEDIES[error.name]}") from error
