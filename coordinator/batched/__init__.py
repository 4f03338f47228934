"""Many devices' learning at once, in torch: each device has a lane of every tensor."""
