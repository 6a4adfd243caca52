"""Secure sums that survive dropouts (Bonawitz et al. 2017; Bell et al. 2020). No I/O."""
