"""One sweep for each of the papers' ablation tables, and two that fit on a CPU. Each defines `get_sweep()`."""
