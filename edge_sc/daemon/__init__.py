"""The listening loop and the scene log."""
