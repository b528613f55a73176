"""The model directory and the back ends that run it."""
