"""The messages of a round, and the signed, reliable link that carries them. No I/O."""
