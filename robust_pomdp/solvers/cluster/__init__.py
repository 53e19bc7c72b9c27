"""Controller searches and proofs, spread over the workers of a Dask cluster."""
