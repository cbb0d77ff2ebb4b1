"""Reading and damaging what a node has on its disk. The layout is in docs/storage.md."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from random import Random

from ..history import Stored
from .node import Node

FILE_HEADER_BYTES = 8
FRAME_HEADER = struct.Struct(">BBIIQQqqI")
FRAME_KINDS = range(1, 6)


def entries_of(segment: Path) -> Iterator[tuple[int, int, int, int]]:
    content, position = segment.read_bytes(), FILE_HEADER_BYTES
    while position + FRAME_HEADER.size <= len(content):
        kind, _, length, _, index, term, next_offset, _, _ = FRAME_HEADER.unpack_from(content, position)
        start, position = position + FRAME_HEADER.size, position + FRAME_HEADER.size + length
        if kind not in FRAME_KINDS or position > len(content):
            return
        yield index, term, next_offset, zlib.crc32(content[start:position])


def replicas_of(broker: Node) -> Iterator[Stored]:
    for folder in sorted(broker.data.glob("broker/partitions/*")):
        topic, _, index = folder.name.rpartition(".")[0].rpartition("-")
        entries = sorted({entry for segment in folder.glob("*.log") for entry in entries_of(segment)})
        yield Stored(broker.name, f"{topic}/{index}", entries, broker.is_damaged)


def damage(folder: Path, random: Random) -> str:
    """Harms one file. Each sort of file is as likely as any other, however many there are of it."""
    sorts: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != "ballast" and path.stat().st_size:
            sorts.setdefault(path.suffix or path.name.strip("0123456789"), []).append(path)
    path = random.choice(
        random.choice([*sorts.values(), *[sorts[".log"]] * 4] if ".log" in sorts else [*sorts.values()])
    )
    # Files are padded with zeros, where harm would be none.
    place = random.randrange(max(1, len(path.read_bytes().rstrip(b"\0"))))
    harm = random.choice(["a flipped bit", "a flipped bit", "noise", "zeros", "a cut", "deletion"])
    with path.open("r+b") as file:
        file.seek(place)
        old = file.read(512)
        file.seek(place)
        match harm:
            case "a flipped bit":
                file.write(bytes([old[0] ^ 1 << random.randrange(8)]))
            case "noise":
                file.write(random.randbytes(len(old)))
            case "zeros":
                file.write(bytes(len(old)))
            case "a cut":
                file.truncate()
            case _:
                path.unlink()
    return f"{harm} at byte {place} of {path.relative_to(folder)}"
