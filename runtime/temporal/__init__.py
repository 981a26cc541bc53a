"""The index tables that say which frames each temporal layer reads and keeps."""
