"""The PRISM language, with PAYNT's holes: from text to a model or a family."""
