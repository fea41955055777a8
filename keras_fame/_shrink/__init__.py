"""The parts of `shrink`, which `shrink.py` puts in order.

`groups` finds which channels must be cut together, `gates` how much each group matters for its
cost, and `kinds` how each kind of layer is cut.
"""
