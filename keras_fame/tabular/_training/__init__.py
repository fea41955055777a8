"""From checked rows to one small network: percolation, a committee, and its student."""
