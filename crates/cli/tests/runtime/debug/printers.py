"""A pretty printer as it would be written for host code."""

import gdb
import gdb.printing


class StackPrinter:
    def __init__(self, value: gdb.Value) -> None:
        self.value = value

    def to_string(self) -> str:
        stack = self.value.type.strip_typedefs()
        return f"{self.value['size']} of {stack.template_argument(1)} {stack.template_argument(0)}"

    def children(self) -> list[tuple[str, gdb.Value]]:
        return [(f"[{index}]", self.value["items"][index]) for index in range(int(self.value["size"]))]


printers = gdb.printing.RegexpCollectionPrettyPrinter("shapes")
printers.add_printer("Stack", r"^shapes::Stack<.*>$", StackPrinter)
gdb.printing.register_pretty_printer(None, printers)
