"""The refusal of a whole model. Unlike the report that it carries, it imports without onnx."""

from typing import TYPE_CHECKING

from ane_compiler.errors import ModelError, printable

if TYPE_CHECKING:
    from ane_compiler.placement import Placement


class PlacementError(ModelError):
    """Nodes that cannot go on the engine. The message lists them all; `placement` has the rest."""

    def __init__(self, placement: "Placement") -> None:
        lines = [
            printable(f"  {n.name!r} ({n.operator}): {n.constraint}. Rewrite: {n.rewrite}.")
            for n in placement.nodes
            if n.constraint
        ]
        count = "1 node" if len(lines) == 1 else f"{len(lines)} nodes"
        remedy = "Rewrite as shown, or let `anesim run --allow-host` use onnxruntime there."
        super().__init__("\n".join([f"{count} cannot run on the engine. {remedy}", *lines]))
        self.placement = placement
