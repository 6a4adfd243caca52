"""How timers stretch in a crowd, where every device's answer queues behind the others'.

With fixed timers, a busy coordinator would be sent everything twice, and then take its members for dropouts.
"""

CROWD = 64  # devices; no timer stretches for fewer
DEVICE_S = 0.01  # some fifty times what the coordinator spends on one answer


def allowance_s(devices: int) -> float:
    """The extra time for this many devices to be heard once each."""
    return DEVICE_S * max(devices - CROWD, 0)
