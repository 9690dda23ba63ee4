"""Every converted detector against MMRotate, with the same weights on both sides."""
