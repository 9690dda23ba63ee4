"""The forms that operations take on an accelerator, where each trip of a loop of unknown length waits for the host."""
