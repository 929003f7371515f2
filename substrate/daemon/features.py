"""The broker's table of contents."""

from substrate.features.memory.feature import Memory
from substrate.kernel.feature import Feature

BUILT_IN: dict[type[Feature], tuple[type[Feature], ...]] = {
    Memory: (),
}
"""Each feature, with the earlier ones that its constructor takes after the host. They close in reverse order."""
