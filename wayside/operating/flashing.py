"""Flashes a list of boards. A board's token is made only when everything else has been checked."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from coordinator.api.client import Client
from coordinator.api.requests import Newcomer
from coordinator.home.settings import as_address
from firmware_profiles.flash.card import find_card, write_card
from firmware_profiles.flash.image import open_master
from firmware_profiles.flash.partition import Mounted
from firmware_profiles.flash.plan import Order, flash_mounted, make_plan
from fleet_core.cache import cache_folder
from fleet_core.errors import InputError
from wayside.operating.boards import check_new


@dataclass(frozen=True)
class Flashing:
    client: Client
    order: Order
    boards: Sequence[Newcomer]
    valid_days: float
    say: Callable[[str], None]
    ask: Callable[[str], str]

    def __post_init__(self) -> None:
        host = self.client.home.settings.host
        if host == "localhost" or ((address := as_address(host)) and address.is_loopback):
            raise InputError(
                f"{self.client.home.path}: this fleet's host is {host}, which no board can reach. "
                "Found one with `wayside fleet init --host NAME`"
            )
        check_new(self.client, self.boards)

    def to_files(self, image: Path, paths: Sequence[Path]) -> None:
        """One new file for each board, all in one folder."""
        if held := next((path for path in paths if os.path.lexists(path)), None):
            raise InputError(f"{held}: already exists. Give --out a new name; for a card, use --device")
        if len({str(path).lower() for path in paths}) < len(paths):
            raise InputError("two names differ only in letter case, as their files may not. Rename one")
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        with open_master(image, self.order, paths[0].parent) as master:
            master.check_room(len(paths))
            for invitation, path in zip(self.client.invite(self.boards, self.valid_days), paths, strict=True):
                master.personalize(invitation.name, invitation.token).rename(path)
                self.say(f"{invitation.name}: wrote {path} ({master.plan.release})")

    def to_cards(self, image: Path, device: Path) -> None:
        find_card(device)
        cache_folder("bundles").mkdir(parents=True, exist_ok=True)  # on a disk, which /tmp may not be
        with open_master(image, self.order, cache_folder("bundles")) as master:
            for board in self.boards:
                self._await_card(board)
                card = find_card(device, master.path.stat().st_size)
                if self.ask(f"Everything on {card} will be erased. To go on, type {card.path}") != str(
                    card.path
                ):
                    raise InputError(f"{card.path}: not confirmed, so nothing was written for {board.name}")
                write_card(master.personalize(board.name, self._token(board)), card)
                self.say(f"{board.name}: wrote {card} ({master.plan.release})")

    def to_boot_partitions(self, folder: Path) -> None:
        for board in self.boards:
            self._await_card(board)
            plan = make_plan(boot := Mounted(folder), self.order)
            flash_mounted(boot, plan, board.name, self._token(board))
            self.say(f"{board.name}: wrote {folder} ({plan.release}). Eject the card before you pull it out")

    def _await_card(self, board: Newcomer) -> None:
        if len(self.boards) > 1:
            self.ask(
                f"Put in the card for {board.name} and press Enter (to go on later: --from {board.name})"
            )

    def _token(self, board: Newcomer) -> str:
        return self.client.invite([board], self.valid_days)[0].token
