"""Analysis results as DataFrames, from which the CSV files and the JSON are generated."""
