"""The HTTP API, the dashboard and the shareable report. docs/dashboard.md describes them."""
