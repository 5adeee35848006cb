"""Users' files: tables in CSV, TSV, Parquet or .xlsx, and the TOML file that describes them."""
