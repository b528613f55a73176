"""Pure signal processing: preprocessing, log-mel, level meter and spectrogram."""
