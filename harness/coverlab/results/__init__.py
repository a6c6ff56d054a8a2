"""The Parquet store, and what is made from it."""
