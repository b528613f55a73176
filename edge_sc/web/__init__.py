"""The HTTP API and the dashboard.

`server` runs any list of routes behind `access_control`. `dashboard` collects the routes that need only stored logs;
`daemon_routes` and `metrics` need a running daemon, and `api` combines them all for it. `static` is the browser's side.
"""
