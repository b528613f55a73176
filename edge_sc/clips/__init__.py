"""Audio clips of detections, for the daemon and for archives: cutting, the speech guard, storage and lookup."""
