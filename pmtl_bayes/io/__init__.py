"""Files: readers, writers, the TOML file, Parquet streams and the model file."""
