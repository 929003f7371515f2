"""Whether a function can report a cost.

Most take their call only for progress or questions, and must not have to take turns under a budget for that.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any


def may_charge(function: Callable[..., Any], parameter: str) -> bool:
    """False only if its source shows that it neither charges its `Invocation` nor hands that to other code."""
    if hasattr(function, "__wrapped__"):  # its decorator is given the call too
        return True
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return True
    harmless = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr != "charge"}
    return any(isinstance(node, ast.Name) and node.id == parameter and node not in harmless for node in nodes)
