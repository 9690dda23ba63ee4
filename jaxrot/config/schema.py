"""Every config key and its default. The defaults are ReDet's on DOTA; `None` means "derive it"."""

from ml_collections import ConfigDict

from jaxrot.config import box_loss, data, model, predict, train


def default_config() -> ConfigDict:
    """A fresh, locked config: setting a key that does not exist is an error."""
    config = ConfigDict()
    config.seed = 0
    config.data = data.data_defaults()
    config.augment = data.augment_defaults()
    config.model = model.defaults()
    config.loss = box_loss.defaults()
    config.train = train.defaults()
    config.predict = predict.defaults()
    return config.lock()
