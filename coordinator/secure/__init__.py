"""The coordinator's side of secure aggregation, beneath the strategies."""
