"""UMB, the unified Markov binary format (github.com/pmc-tools/umb): our storage format."""
