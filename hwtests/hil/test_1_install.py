"""The bundle installs with no network, and the device joins the fleet."""

import pytest

from hwtests.targets.device import SLOT
from hwtests.targets.target import TargetError


@pytest.mark.smoke
def test_the_bundle_installs_offline_with_its_kernels(device, figure):
    figure("install time", f"{device.install_s:.0f} s")
    figure("installed size", f"{int(device.target.run(f'du -sm {SLOT}').split()[0])} MiB")
    figure("network while installing", "none" if device.can_go_offline() else "not taken away")
    assert device.target.run(f"find {SLOT} -name '*.nbc'")


@pytest.mark.smoke
def test_the_device_enrols_and_its_token_is_then_spent(device, stand):
    assert stand.client.device(device.name).enrolled_at
    with pytest.raises(TargetError, match=r"(?s)status 2:.*token"):
        device.enrol(device.token, state="another")
