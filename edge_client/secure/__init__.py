"""A device's side of secure aggregation: what it lets out, under which masks, and for whom."""
