"""`sparsefleet bench`: times sparsefleet beside Flower and torch. docs/speed.md has the method."""
