"""A boot partition's files: in a mounted folder, or inside an image file by way of mtools, which needs no root."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Protocol

from fleet_core.errors import InputError


class Partition(Protocol):
    """Names are relative, with at most one folder."""

    label: str  # for messages

    def names(self) -> set[str]:
        """Of the files and folders at the top, in lower case."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, content: bytes | Path) -> None: ...

    def remove_folder(self, name: str) -> None: ...

    def free_bytes(self) -> int: ...


class Mounted:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(
                f"{folder}: not a folder. Give the place where the card's boot partition is mounted"
            )
        self.folder, self.label = folder, str(folder)

    def names(self) -> set[str]:
        return {path.name.lower() for path in self.folder.iterdir()}

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def write(self, name: str, content: bytes | Path) -> None:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f"{path.name}.new")
        try:
            if isinstance(content, Path):
                shutil.copyfile(content, draft)
            else:
                draft.write_bytes(content)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def remove_folder(self, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free


class InImage:
    """mtools finds meaning in a path, so it runs in the image's folder. The image's own name must be plain."""

    def __init__(self, image: Path, offset: int, label: str) -> None:
        if not shutil.which("mcopy"):
            raise InputError("writing into an image needs mtools. Install it: apt install mtools")
        self._image, self._offset, self.label = image, offset, label

    def names(self) -> set[str]:
        lines = self._run("mdir", "-b", "-a", "::/").decode(errors="replace").splitlines()
        return {line.removeprefix("::/").rstrip("/").lower() for line in lines}

    def read(self, name: str) -> bytes:
        return self._run("mcopy", f"::/{name}", "-")

    def write(self, name: str, content: bytes | Path) -> None:
        folder = name.rpartition("/")[0]
        if folder and folder not in self.names():
            self._run("mmd", f"::/{folder}")
        data = content.read_bytes() if isinstance(content, Path) else content
        self._run("mcopy", "-D", "o", "-", f"::/{name}", data=data)

    def remove_folder(self, name: str) -> None:
        if name in self.names():
            self._run("mdeltree", f"::/{name}")

    def free_bytes(self) -> int:
        found = re.search(rb"([\d ]+) bytes free\s*\Z", self._run("mdir", "-a", "::/"))
        return int(found[1].replace(b" ", b"")) if found else 0

    def _run(self, tool: str, *words: str, data: bytes = b"") -> bytes:
        done = subprocess.run(
            [tool, "-i", f"{self._image.name}@@{self._offset}", *words],
            cwd=self._image.parent,
            env=os.environ | {"MTOOLS_SKIP_CHECK": "1"},  # of a floppy's geometry
            input=data,
            capture_output=True,
            start_new_session=True,  # or it would put its questions to the terminal
            check=False,
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise InputError(
                f"{self.label}: cannot use its boot partition ({said}). Download the image again"
            )
        return done.stdout
