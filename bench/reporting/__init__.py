"""Results as JSON, tables and charts."""
