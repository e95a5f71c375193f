"""Images enter, with a model or with label files. Label files and tables leave."""
