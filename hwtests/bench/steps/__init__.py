"""The parts of `bench step`: its workloads and its peers."""
