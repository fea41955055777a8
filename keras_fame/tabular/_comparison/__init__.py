"""Models scored on the same held-out rows, the verdict on them, and its report."""
