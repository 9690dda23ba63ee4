"""Comparing jaxrot with MMRotate and timm on the same weights. docs/mmrotate.md has the commands and the results."""
