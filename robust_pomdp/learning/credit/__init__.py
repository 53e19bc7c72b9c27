"""A case study: which credit line to offer a customer each month."""
