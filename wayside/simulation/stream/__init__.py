"""Replays a data set as a live stream over emulated boards, on a virtual clock."""
