"""Hardware in the loop: one pytest suite for every target in an inventory, and its report."""
