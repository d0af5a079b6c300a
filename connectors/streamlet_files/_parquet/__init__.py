"""Parquet, on pyarrow. Only `format` may be imported where pyarrow is not installed."""
