"""Which facts of the surface a release's user docs show. Only those are promised."""

import re

from tests.release.facts import breaks, whole

# These pages are for contributors, or report measurements.
_NOT_FOR_USERS = {"architecture.md", "conformance.md", "coordination.md", "faults.md", "performance.md"}
_CODE = re.compile(r"^```.*?^```|`[^`]+`", re.DOTALL | re.MULTILINE)
_WORD = re.compile(r"\w+")
# The parts of a fact's name that a manual leaves unsaid: the class of an object that one is handed, the metrics'
# prefix, the kind of fact, and the words that only join the others.
_UNSAID = re.compile(r"^python \S+ (?=\.)|^metric substrate_|^\w+ | (?:takes|gives|is \w+|#\d+|\.__\w+__)(?= |$)")


def words_shown(checkout):
    """Each word that stands in the manual as code, or in an example."""
    pages = [checkout / "README.md", *checkout.glob("docs/**/*.md")]
    pages = [page for page in pages if page.name not in _NOT_FOR_USERS]
    code = [piece for page in pages for piece in _CODE.findall(page.read_text())]
    examples = (file for file in checkout.glob("examples/**/*") if "node_modules" not in file.parts)
    code += [file.read_text() for file in examples if file.suffix in (".md", ".py", ".js", ".sh", ".yaml")]
    return set(_WORD.findall("\n".join(code)))


def promised(facts, words):
    """Those whose every word is shown, and what they are parts of.

    The words may stand on different pages, so this errs toward promising too much.
    """
    names = set()
    for name in facts:
        if set(_WORD.findall(_UNSAID.sub("", name))) <= words:
            while name in facts and name not in names:
                names.add(name)
                name = whole(name)
    return names


def broken_promises(old, new, words):
    """The breaks that a program which follows the old manual could meet, as {name of the fact: the break}."""
    names = promised(old, words)
    found = ((one.partition(": ")[0], one) for one in breaks(old, new))
    return {name: one for name, one in found if (name if name in old else whole(name)) in names}
