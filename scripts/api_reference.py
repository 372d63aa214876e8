"""Writes docs/reference/api.md from the protos' comments. With --check, fails if it is stale."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf import descriptor_pb2 as pb

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/api.md"
MARKER = "<!-- The rest of this page is generated from the protos. Edit those, and run `make stubs`. -->\n"
_CONTEXTS = ("plan", "checkpoint", "invariant", "sandbox", "type")
_FAILURE = re.compile(r"\b([A-Z_]{7,}) \(([A-Z][A-Z0-9_, ]+)\)")
# Field numbers in descriptor.proto, of which a comment's place is made.
_MESSAGE = 4
_ENUM = 5
_SERVICE = 6
_MEMBER = 2
_ONEOF = 8


class Proto:
    def __init__(self, file: pb.FileDescriptorProto) -> None:
        self.file = file
        self._comments = {tuple(each.path): each.leading_comments for each in file.source_code_info.location}

    def paragraphs(self, *place: int) -> list[str]:
        return [" ".join(part.split()) for part in self._comments.get(place, "").split("\n\n") if part.strip()]

    def prose(self, *place: int) -> str:
        return "\n\n".join(self.paragraphs(*place))

    def cell(self, *place: int) -> str:
        return " ".join(self.paragraphs(*place)).replace("|", "\\|")

    def heading(self, name: str, depth: int = 4) -> str:
        return f'<a id="{anchor(f".{self.file.package}.{name}")}"></a>\n{"#" * depth} {name}'


def anchor(type_name: str) -> str:
    _, _, context, _, name = type_name.split(".", 4)
    return f"{context}-{name.lower()}"


def link(type_name: str, label: str = "") -> str:
    name = type_name.rpartition(".")[2]
    return f"[{label or name}](#{anchor(type_name)})" if type_name.startswith(".takeback.") else name


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def type_of(field: pb.FieldDescriptorProto, message: pb.DescriptorProto) -> str:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{message.name}.{nested.name}"):
            return f"map of {type_of(nested.field[0], nested)} to {type_of(nested.field[1], nested)}"
    name = link(field.type_name) or pb.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return f"{'repeated ' * (field.label == field.LABEL_REPEATED)}{'optional ' * field.proto3_optional}{name}"


def services(proto: Proto) -> Iterator[str]:
    for number, service in enumerate(proto.file.service):
        rows = [
            (
                f"`{method.name}`",
                f"{'stream of ' * method.client_streaming}{link(method.input_type, 'request')}, "
                f"{'stream of ' * method.server_streaming}{link(method.output_type, 'response')}",
                proto.cell(_SERVICE, number, _MEMBER, at),
            )
            for at, method in enumerate(service.method)
        ]
        source = f"Defined in [{proto.file.name}](../../protos/{proto.file.name})."
        yield from (proto.heading(service.name, 3), proto.prose(_SERVICE, number), source)
        yield table(("RPC", "Messages", "What it does"), rows)


def types(proto: Proto) -> Iterator[str]:
    for number, message in enumerate(proto.file.message_type):
        if message.enum_type or not all(nested.options.map_entry for nested in message.nested_type):
            raise SystemExit(f"{message.name} has a nested type, which the reference cannot show. Move it to the top.")
        yield from (proto.heading(message.name), proto.prose(_MESSAGE, number))
        rows = []
        choices = defaultdict(list)
        for at, field in enumerate(message.field):
            rows.append((f"`{field.name}`", type_of(field, message), proto.cell(_MESSAGE, number, _MEMBER, at)))
            if field.HasField("oneof_index") and not field.proto3_optional:
                choices[field.oneof_index].append(f"`{field.name}`")
        if rows:
            yield table(("Field", "Type", "Meaning"), rows)
        for at, names in choices.items():
            meaning = proto.prose(_MESSAGE, number, _ONEOF, at)
            yield f"`{message.oneof_decl[at].name}` is one of {', '.join(names)}. {meaning}"
    for number, enum in enumerate(proto.file.enum_type):
        rows = [(f"`{value.name}`", proto.cell(_ENUM, number, _MEMBER, at)) for at, value in enumerate(enum.value)]
        yield from (proto.heading(enum.name), proto.prose(_ENUM, number), table(("Value", "Meaning"), rows))


def reasons(protos: Sequence[Proto]) -> dict[str, set[str]]:
    """The reasons that the comments name, by status code."""
    found = defaultdict(set)
    for code, named in _FAILURE.findall(" ".join(block for proto in protos for block in services(proto))):
        found[code].update(named.split(", "))
    return found


def reference(protos: Sequence[Proto]) -> Iterator[str]:
    packages = sorted({proto.file.package for proto in protos}, key=lambda name: _CONTEXTS.index(name.split(".")[1]))
    grouped = {name: [proto for proto in protos if proto.file.package == name] for name in packages}
    index = [
        (f"`{name}`", ", ".join(link(f".{name}.{each.name}") for proto in group for each in proto.file.service))
        for name, group in grouped.items()
    ]
    by_code = [(code, ", ".join(f"`{each}`" for each in sorted(named))) for code, named in reasons(protos).items()]
    yield from ("## Services", table(("Package", "Services"), [row for row in index if row[1]]))
    yield from ("## Reasons by status", table(("Status", "Reasons that the RPCs below name"), sorted(by_code)))
    for name, group in grouped.items():
        yield f"## {name}"
        yield from (block for proto in group for block in services(proto))
        yield "### Messages and enums"
        yield from (block for proto in group for block in types(proto))


def read_protos() -> list[Proto]:
    command = [
        Path(sys.executable).with_name("buf"),
        "build",
        "--as-file-descriptor-set",
        "--exclude-imports",
        "-o",
        "-",
    ]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return [Proto(file) for file in sorted(pb.FileDescriptorSet.FromString(built).file, key=lambda file: file.name)]


def main(arguments: Sequence[str], page: Path = PAGE) -> None:
    present = page.read_text("utf-8")
    wanted = present[: present.index(MARKER)] + "\n\n".join([MARKER.strip(), *reference(read_protos())]) + "\n"
    if "--check" not in arguments:
        page.write_text(wanted, "utf-8")
    elif wanted != present:
        raise SystemExit("docs/reference/api.md does not match the protos. Run `make stubs`.")


if __name__ == "__main__":
    main(sys.argv[1:])
