"""The `train` section."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def defaults() -> ConfigDict:
    """The optimiser, its schedule, and what is written on the way."""
    c = ConfigDict()
    c.init_from = ""  # a work directory or an export whose weights the run starts from
    c.epochs = 12.0
    c.steps = placeholder(int)  # overrides the epochs; the warm-up and every schedule scale with it
    c.minutes = placeholder(float)  # of the whole command: `steps`, unless set, becomes as many as fit
    c.batch_size = 4  # over all devices and hosts
    c.accumulate = 1  # micro-batches that each batch is cut into, to save memory
    c.cpu_bfloat16 = (
        False  # on a CPU that has the instructions, round the factors of 3 × 3 layers' products to bfloat16
    )
    c.optimizer = "sgd"  # or "adamw", "muon" or "steerable_muon"
    c.learning_rate = placeholder(float)  # None: `base_learning_rate`, scaled to the batch size
    c.base_learning_rate = 0.01
    c.base_batch_size = 4
    c.plain_rate_factor = 1.0  # multiplies the rate of the kernels that are not steerable, unless Muon updates them
    c.plain_muon_factor = 0.0  # above 0: `steerable_muon` takes the plain hidden kernels too, at this times the rate
    c.momentum = 0.9  # AdamW's β1 too
    c.weight_decay = 1e-4
    c.clip_norm = 35.0
    c.schedule = "steps"  # or "cosine"
    c.decay_at = (8 / 12, 11 / 12)  # shares of the run after which the rate falls tenfold
    c.cosine_from = 0.0  # the share of the run before which a cosine schedule is flat
    c.cosine_end = 0.0  # its last rate over the full one
    c.warmup_steps = 500  # of a run of `epochs` epochs
    c.warmup_share = placeholder(float)  # the warm-up as a share of the run, in place of `warmup_steps`
    c.warmup_start = 1 / 3  # the first rate over the full one
    c.bias_gradient_factor = 1.0
    c.ema_rate = 0.0  # above 0: the model is a moving average of the weights, in which each step has this share
    c.ema_warmup_steps = 2000  # that share starts at 1, and its excess falls by a factor of e in this many steps
    c.log_every = 50
    c.checkpoint_every = 1000
    c.keep_checkpoints = 3  # the latest ones; the best by validation AP50 is kept as well
    c.validate_every = 10_000  # steps between scorings of all of `data.eval_split`; 0: none, nor on a sample
    c.max_non_finite = 10  # stop after this many steps in a row with a non-finite loss or gradient
    return c
