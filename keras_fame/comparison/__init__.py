"""Whether auxiliary input helped: paired scores on held-out rows, and the verdict on them."""
