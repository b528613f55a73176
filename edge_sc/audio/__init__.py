"""Sources of audio, and the steps that turn it into log-mel frames."""
