"""An ext4 file system on a loop device, which can lose power."""

import fcntl
import os
import struct
import time
from pathlib import Path

from .system import LabError, run

SIZE_BYTES = 2 << 30
LOOP_MAJOR = 7
EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING_THE_JOURNAL = 2


class Disk:
    def __init__(self, root: Path) -> None:
        self.root, self.image = root, root.with_suffix(".image")
        root.mkdir()
        self.format()

    def format(self) -> None:
        with self.image.open("wb") as image:
            image.truncate(SIZE_BYTES)
        run("mkfs.ext4", "-q", "-E", "lazy_itable_init,lazy_journal_init", self.image)
        self.mount()

    def mount(self) -> None:
        run("mount", "-o", "loop,noinit_itable", self.image, self.root)

    def unmount(self) -> None:
        # Another thread's child has copies of our open files until it has started its program.
        for _ in range(50):
            try:
                return run("umount", self.root)
            except LabError:
                time.sleep(0.1)
        run("umount", self.root)

    def replace(self) -> None:
        self.unmount()
        self.image.unlink()
        self.format()

    def sync(self) -> None:
        run("sync", "--file-system", self.root)

    def lose_power(self) -> None:
        """From now on nothing reaches the device, so whatever was not synced is gone after `regain_power`."""
        handle = os.open(self.root, os.O_RDONLY)
        try:
            if not self.root.is_mount() or os.major(os.fstat(handle).st_dev) != LOOP_MAJOR:
                raise LabError(f"{self.root} is not the lab's own file system")
            fcntl.ioctl(handle, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_JOURNAL))
        finally:
            os.close(handle)

    def regain_power(self) -> None:
        self.unmount()
        self.mount()
