"""The editor widget. `frontend/` holds the source of the browser's half, and `static/` its bundle."""
