"""The 22 TPC-H queries, each written to a table, beside DataFusion and Spark writing them as Parquet."""
