"""The web server, its WebSocket protocol and its page."""
