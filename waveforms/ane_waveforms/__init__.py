"""Reading, checking and drawing waveforms."""
