"""Times jaxrot and MMRotate on the CPU."""
