"""Fields' descriptions, from the docstrings below them.

pydantic can read these itself, but does so as each class is made, which took a fifth of the broker's start.
"""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise


@cache
def descriptions_of(model: type) -> dict[str, str]:
    """With those of the fields that it inherits."""
    found: dict[str, str] = {}
    for base in reversed(model.__bases__):
        found |= descriptions_of(base)
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError, SyntaxError):  # it was made without source, or its indentation cannot be undone
        return found
    for statements in pairwise(getattr(definition, "body", ())):
        match statements:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found
