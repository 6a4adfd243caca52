"""Boots flashed disk images in qemu-system. Emulated: no Raspberry Pi firmware, kernel or board takes part."""
