"""The Flower app. It is copied to Flower's environment, so it imports nothing of sparsefleet."""
