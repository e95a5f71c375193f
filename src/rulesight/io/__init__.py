"""Images, label maps, tables and reports on disk."""
