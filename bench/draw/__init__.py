"""Work drawn at random, timed beside PyTorch."""
