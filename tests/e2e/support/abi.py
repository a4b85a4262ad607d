"""The libraries' binary interface as text, one fact on each line. `make abi` writes lib/abi.txt.

The symbols come from the shared libraries. Their types, and the layout of every public struct, come
from the debugging information that gcc makes for the headers. Reserved fields are left out, so a
field that takes their room only adds a line.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_ENTRY = re.compile(r"^ <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)\n((?:  .*\n)*)", re.M)
_ATTRIBUTE = re.compile(r"DW_AT_(\w+) *: (?:\(.*?\): )?(.*)")
_SYMBOL = re.compile(r"(\d+) (FUNC|OBJECT) +GLOBAL +DEFAULT +\d+ (fk_[a-z]\w*)(\S*)")


@dataclass
class Entry:
    """One of DWARF's descriptions: a type, a field, a parameter and so on."""

    tag: str
    attributes: dict[str, str]
    children: list["Entry"] = field(default_factory=list)
    type: "Entry | None" = None

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0"), 0)


def _readelf(*arguments: str | Path) -> str:
    return subprocess.check_output(["env", "LC_ALL=C", "readelf", *arguments], text=True)


def _compile(include: Path, names: Iterable[str]) -> list[Entry]:
    """The entries at file scope. Among them is a pointer `to_NAME` for each of the names."""
    lines = [f"#include <fyke/{header.name}>" for header in sorted(include.glob("fyke/*.h"))]
    lines += [f"__typeof__({name}) *to_{name};" for name in names]
    with tempfile.NamedTemporaryFile() as output:
        command = ["gcc", f"-I{include}", "-g", "-fno-eliminate-unused-debug-types", "-c", "-xc"]
        source = "\n".join(lines).encode()
        subprocess.run([*command, "-", "-o", output.name], input=source, check=True)
        dump = _readelf("--debug-dump=info", output.name)

    by_offset = {}
    ancestors = [Entry("file", {})]
    for depth, offset, tag, attributes in _ENTRY.findall(dump):
        entry = by_offset[f"<0x{offset}>"] = Entry(tag, dict(_ATTRIBUTE.findall(attributes)))
        ancestors[int(depth)].children.append(entry)
        ancestors[int(depth) + 1:] = [entry]
    for entry in by_offset.values():
        entry.type = by_offset.get(entry.attributes.get("type", ""))
    return ancestors[1].children


def _spell(entry: Entry | None) -> str:
    if entry is None:
        return "void"
    if entry.tag == "unspecified_parameters":
        return "..."
    if entry.name:
        return entry.name
    inner = _spell(entry.type)
    if entry.tag == "pointer_type":
        return "va_list" if inner == "__va_list_tag" else f"{inner} *"  # as other machines say
    if entry.tag == "const_type":
        return f"{inner}const" if inner.endswith("*") else f"const {inner}"
    if entry.tag == "array_type":
        bounds = (each.attributes.get("upper_bound") for each in entry.children)
        return inner + "".join(f"[{int(bound, 0) + 1}]" if bound else "[]" for bound in bounds)
    if entry.tag == "subroutine_type":
        return f"{inner} ({', '.join(map(_spell, entry.children))})"
    return inner


def _fields(name: str, struct: Entry, start: int = 0) -> Iterator[str]:
    for member in struct.children:
        offset = start + member.number("data_member_location")
        if not member.name and member.type:
            yield from _fields(name, member.type, offset)
        elif member.name != "reserved_":
            yield f"{name}.{member.name} at {offset}: {_spell(member.type)}"


def _describe_type(entry: Entry) -> Iterator[str]:
    if entry.tag == "enumeration_type":
        for constant in entry.children:
            if constant.name.startswith("FK_"):
                yield f"{constant.name} = {constant.number('const_value')}"
    elif entry.tag == "typedef" and entry.name.startswith("fk_") and entry.type:
        if not entry.type.tag.startswith(("structure", "union")):
            yield f"{entry.name}: {_spell(entry.type)}"
        elif entry.type.children:
            yield f"{entry.name}: {entry.type.number('byte_size')} bytes"
            yield from _fields(entry.name, entry.type)


def describe(include: Path, libraries: Iterable[Path]) -> list[str]:
    """A program has room for a copy of each variable that it uses, so their sizes count too."""
    places = {
        name: f"{name}{version} in {library.name.split('.')[0]}"
        + (f", {size} bytes" if kind == "OBJECT" else "")
        for library in libraries
        for size, kind, name, version in _SYMBOL.findall(_readelf("--dyn-syms", "--wide", library))
    }
    lines: set[str] = set()
    for entry in _compile(include, places):
        lines.update(_describe_type(entry))
        if entry.name.startswith("to_fk_") and entry.type:
            lines.add(f"{places[entry.name.removeprefix('to_')]}: {_spell(entry.type.type)}")
    return sorted(lines)


if __name__ == "__main__":
    record, include, *libraries = map(Path, sys.argv[1:])
    record.write_text("".join(f"{line}\n" for line in describe(include, libraries)))
