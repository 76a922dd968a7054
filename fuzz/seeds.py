"""Makes the fuzz targets' first inputs in fuzz/corpus from the tests and examples. Its argument is a freshet binary."""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests/sql"
FIXTURES = ROOT / "tests/upgrade/fixtures"
LARGEST_SEED = 16 << 10
RECORD = re.compile(r"^(statement ok|statement error|query).*\n((?:(?!----).+\n?)+)", re.MULTILINE)
DEFINED = re.compile(r"CREATE (?:TEMPORARY )?(?:TABLE|VIEW) (?:IF NOT EXISTS )?(\w+)")
UNWRITTEN = {
    "protobuf_orders": b"\x08\x01\x12\x03Ada\x72\x05\x0a\x01a\x10\x02\x7a\x05\x0a\x01k\x10\x07",
    "csv_notation": b"Title\n1;Z\xfcrich;t;1.000;0,5;1.234,5;2,5;;6.5.2024;07:08;6 May 2024 7:08 PM;6 May 2024Z;;\nEnd",
}
# As the binlog numbers them: the type, its two bytes of details, and a value.
BINLOG_VALUES = [
    b"\xf5\x01\x00\x0d\x00\x01\x00\x0c\x00\x0b\x00\x01\x00\x05\x01\x00a",
    b"\xf5\x01\x00\x0b\x02\x01\x00\x0a\x00\x0c\x07\x00\x02hi",
    b"\xf6\x0a\x02\x80\x00\x00\x13\x63",
    b"\x13\x03\x00\x80\x72\x09\x04\xce",
]


def run(binary: str, script: str, folder: Path, *options: str) -> None:
    subprocess.run([binary, "run", "-", *options], input=script.encode(), cwd=folder, capture_output=True, timeout=60)


def queries(file: Path) -> Iterator[tuple[str, str]]:
    """Each case of a file, after the settings and definitions that it needs."""
    earlier: list[str] = []
    for kind, text in RECORD.findall(file.read_text()):
        needed: list[str] = []
        for statement in reversed(earlier):
            name = DEFINED.match(statement)
            if statement.startswith("SET") or (name and re.search(rf"\b{name[1]}\b", "".join([text, *needed]))):
                needed.insert(0, statement)
        yield "".join(needed), text.strip() + ";\n"
        if kind == "statement ok":
            earlier.append(text.strip() + ";\n")


def sql(_binary: str) -> Iterator[bytes]:
    for file in sorted(CASES.rglob("*.slt")):
        last = ("", "")
        for needed, text in queries(file):
            # Two queries of the same tables make an upgrade.
            yield (needed + (last[1] if needed and last[0] == needed else "") + text).encode()
            last = (needed, text)
    yield from (file.read_bytes() for file in [*ROOT.glob("examples/*.sql"), *FIXTURES.glob("*.sql")])
    for page in ROOT.glob("docs/*.md"):
        yield from re.findall(rb"```sql\n(.*?)```", page.read_bytes(), re.DOTALL)


def decoders(binary: str) -> Iterator[bytes]:
    tables = (ROOT / "fuzz/tables.sql").read_text()
    names = DEFINED.findall(tables)[:-1]
    with tempfile.TemporaryDirectory() as folder:
        for choice, name in enumerate(names[: names.index("protobuf_orders")]):
            described = subprocess.run(
                [binary, "run", "-", "--output=tsv"], input=f"{tables} DESCRIBE {name}", capture_output=True, text=True
            )
            columns = [line.removeprefix("+I\t").split("\t")[0] for line in described.stdout.splitlines()[1:]]
            run(binary, f"{tables} INSERT INTO {name} SELECT {', '.join(columns)} FROM sample", Path(folder))
            written = [file.read_bytes() for file in Path(folder, name).glob("part-*")]
            if not written:
                sys.exit(f"table {name} could not be written")
            yield from (bytes([choice]) + content for content in written)
    by_name = {"debezium": "debezium", "canal": "canal", "maxwell": "maxwell", "ogg": "ogg", ".json": "json_lenient"}
    for file in sorted(CASES.glob("data/*.[cj]s*")):
        name = next((table for part, table in by_name.items() if part in file.name), "csv_short")
        yield bytes([names.index(name)]) + file.read_bytes()[:512]
    yield from (bytes([names.index(name)]) + content for name, content in UNWRITTEN.items())
    yield from (bytes([len(names)]) + value for value in BINLOG_VALUES)


def manifests(binary: str) -> Iterator[bytes]:
    for file in sorted(CASES.rglob("*.slt")):
        script = next((needed + text for needed, text in queries(file) if text.startswith("SELECT")), "")
        with tempfile.TemporaryDirectory() as storage:
            run(binary, script, CASES, "--storage", storage)
            for record in sorted(Path(storage).glob("script/*/history/*"))[-1:]:
                message = record.read_bytes()[8:-8]
                text = message[message.index(b'{"settings"') :].decode(errors="replace")
                yield from (message, text[: json.JSONDecoder().raw_decode(text)[1]].encode())


def state(_binary: str) -> Iterator[bytes]:
    for file in FIXTURES.rglob("*.journal"):
        journal = file.read_bytes()
        while journal:
            end = 9 + int.from_bytes(journal[1:5], "little") + int.from_bytes(journal[5:9], "little")
            yield journal[:end]
            journal = journal[end:]


def frames(_binary: str) -> Iterator[bytes]:
    return (bytes([choice]) + bytes(1500) for choice in range(5))


def main() -> None:
    binary = str(Path(sys.argv[1]).resolve())
    for target in (sql, decoders, manifests, state, frames):
        folder = ROOT / "fuzz/corpus" / target.__name__
        if not folder.exists():
            seeds = [seed for seed in target(binary) if len(seed) <= LARGEST_SEED]
            folder.mkdir(parents=True)
            for seed in seeds:
                (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
