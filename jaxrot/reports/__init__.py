"""Tables, plots and pages about a dataset or a detector."""
