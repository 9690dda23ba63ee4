"""Weights by name from the Hugging Face hub."""

import logging
import re
from pathlib import Path

from data_pipeline.errors import InputError

logger = logging.getLogger(__name__)

SCHEME = "hf://"


def repository_of(address: str) -> str:
    """The OWNER/NAME of hf://OWNER/NAME."""
    repository = address.removeprefix(SCHEME)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"{address}: write a model on the hub as hf://OWNER/NAME, such as hf://timm/resnet50.a1_in1k.")
    return repository


def fetch(address: str, file: str = "model.safetensors") -> Path:
    """One of the model's files, in the hub's own cache. A connection is opened only if it is not there yet."""
    import huggingface_hub

    repository = repository_of(address)
    cached = huggingface_hub.try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
        return Path(cached)
    logger.info("Downloading %s of %s from the Hugging Face hub, once.", file, repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{address} could not be downloaded: {cause}\n"
            f"Check the name and the connection. Or save https://huggingface.co/{repository}/resolve/main/{file} and "
            "give the weights' path as --config.model.backbone.weights, or train from scratch with the value none."
        ) from error
