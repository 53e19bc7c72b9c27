"""Small policies with proved worst-case values under model uncertainty."""
