"""From a file or a frame of cells to columns of numbers, booleans, moments and categories."""
