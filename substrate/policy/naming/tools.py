"""Whether a pattern names a tool, and which tools it was meant for if it does not."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from substrate.base.names import suggestion
from substrate.kernel.agents.rights import Rights
from substrate.kernel.providers import methods
from substrate.model.provider import Tool
from substrate.policy.naming import spelling
from substrate.policy.naming.known import BUILT_IN, Known
from substrate.policy.naming.mentions import Kind, Mention, Unmatched
from substrate.policy.scope import DECISIONS

_WITH_OBJECTS = (methods.READ, methods.GET, methods.SUBSCRIBE, methods.COMPLETE)
_MOST_SHOWN = 8


def judge_pattern(mention: Mention, known: Known) -> Unmatched | None:
    """None if it matches, and also while a provider that has not listed its tools may yet make it match."""
    pattern, _, thing = mention.name.partition(":")
    rights, reached = Rights([pattern]), known.reached([pattern])
    listings = [(provider, known.listings[provider]) for provider in reached]
    if any(rights.names(f"{provider}.{own}") for provider, one in listings for own in one.excluded):
        return None
    if any(rights.names(f"{provider}.{own}") for provider, one in listings for own in one.tools):
        return _of_object(mention, known) if thing else None
    provider, _, own = pattern.partition(".")
    if spelling.is_glob(provider):
        return _of_many_providers(mention, known)
    if provider not in known.listings:
        return _of_unknown_provider(mention, known)
    listing = known.listings[provider]
    if not listing.has_listed:
        return None
    near = _near(provider, own, [*listing.tools], spelling.resembling)
    hint = _hint(near) or _all_of(provider, [own for own in listing.tools if own not in methods.TOOLS])
    return Unmatched(mention, f"{pattern} matches no tool.{hint}", known.is_final(provider), _uncovered(mention, near))


def judge_selection(mention: Mention, known: Known) -> Unmatched | None:
    """Of a tool that the config excludes from a provider, or includes."""
    (provider,) = mention.tools
    listing = known.listings[provider]
    has = [*listing.tools, *listing.excluded]
    if mention.name in has or not listing.has_listed:
        return None
    near = _near(provider, mention.name.removeprefix(f"{provider}."), has, spelling.resembling)
    hint = _hint([name.partition(".")[2] for name in near]) + " Wildcards mean nothing here." * ("*" in mention.name)
    verb = "excludes" if mention.kind is Kind.EXCLUDED else "includes"
    offered = [name for name in near if name.partition(".")[2] in listing.tools]
    problem = f"it {verb} {mention.name}, and has no such tool.{hint}"
    return Unmatched(mention, problem, known.is_final(provider), offered)


def _of_object(mention: Mention, known: Known) -> Unmatched | None:
    pattern = mention.name.partition(":")[0]
    if mention.kind is Kind.WHOLE_TOOLS:
        why = "this setting goes by the whole tool"
    elif any(_has_object(name, tool) for name, tool in known.named([pattern])):
        return None
    else:
        why = f"calls of {pattern} have no object"
    named = [name for name, _ in known.named([pattern])]
    remedy = "Leave out the colon and what follows. A rule tests arguments with `when`."
    problem = f"{mention.name} matches no call, as {why}. {remedy}"
    return Unmatched(mention, problem, all(map(known.is_final, known.reached([pattern]))), _uncovered(mention, named))


def _has_object(name: str, tool: Tool) -> bool:
    return tool.object_of is not None or name in DECISIONS or name.partition(".")[2] in _WITH_OBJECTS


def _of_many_providers(mention: Mention, known: Known) -> Unmatched | None:
    """Such a pattern may be there for tools to come, so only a plain slip is held against it."""
    pattern = mention.name.partition(":")[0]
    providers, dot, own = pattern.partition(".")
    if not dot:
        providers, own = ("*", pattern) if pattern.startswith("*") else (pattern, "*")
    reached = [name for name in known.listings if fnmatchcase(name, providers) and name not in BUILT_IN]
    near = [name for one in reached for name in _near(one, own, [*known.listings[one].tools], spelling.plain_slips)]
    if not near and not all(known.listings[provider].has_listed for provider in reached):
        return None
    if near:
        hint = f"{_hint(near)} If it is meant for another provider, spell that out."
    elif not reached:
        hint = suggestion(providers.strip("*"), known.listings)
    else:
        hint = _hint([name for own in known.listings["admin"].tools if fnmatchcase(name := f"admin.{own}", pattern)])
    certain = bool(near) and all(map(known.is_final, reached))
    return Unmatched(mention, f"{pattern} matches no tool.{hint}", certain, _uncovered(mention, near))


def _of_unknown_provider(mention: Mention, known: Known) -> Unmatched:
    """An agent or a paired broker of that name may come later, unless the name is a slip for a provider of ours."""
    pattern = mention.name.partition(":")[0]
    provider, dot, own = pattern.partition(".")
    problem = f"{pattern} matches no tool"
    if not dot:
        return Unmatched(mention, f"{problem}, as their names are provider.tool.", True, _ending_in(pattern, known))
    if known.is_agent(provider):
        return Unmatched(mention, f"{problem}, as the agent {provider} offers none now.")
    if provider in known.leaving:
        return Unmatched(mention, f"{problem}, as {provider} is no longer in the config. Rename or remove this.", True)
    if not (meant := spelling.slips_among_peers(provider, known.listings)):
        alike = suggestion(provider, known.listings) or _hint(_ending_in(own, known))
        return Unmatched(mention, f"{problem}, as there is no provider or agent called {provider} yet.{alike}")
    near = []
    for other in meant:
        tools = [*known.listings[other].tools]
        named = [f"{other}.{name}" for name in tools if fnmatchcase(name, own)]
        near += named or _near(other, own, tools, spelling.resembling)
    remedy = f"If {provider} is an agent that is still to come, declare or enrol it first."
    guesses = " or ".join(f"{other}.{own}" for other in meant[:3])
    problem = f"{problem}, as there is no provider called {provider}. Did you mean {guesses}? {remedy}"
    return Unmatched(mention, problem, not all(map(known.is_agent, meant)), _uncovered(mention, near))


def _ending_in(own: str, known: Known) -> list[str]:
    return [f"{provider}.{own}" for provider, listing in known.listings.items() if own in [*listing.tools]]


def _near(
    provider: str, wrong: str, tools: Collection[str], closest: Callable[[str, Collection[str]], list[str]]
) -> list[str]:
    """A paired broker's tools have a provider of their own in front, which makes no two of them alike."""
    if wrong in methods.TOOLS:
        return []
    folder, _, leaf = wrong.rpartition(".")
    by_leaf: dict[str, list[str]] = {}
    for name in tools:
        its_folder, _, its_leaf = name.rpartition(".")
        within = fnmatchcase(its_folder, folder) or not (folder and its_folder)
        if (within or spelling.slips(folder, [its_folder])) and (name not in methods.TOOLS or "/" in wrong):
            by_leaf.setdefault(its_leaf, []).append(name)
    return [f"{provider}.{name}" for close in closest(leaf, by_leaf) for name in by_leaf[close]]


def _uncovered(mention: Mention, tools: Iterable[str]) -> list[str]:
    """A tool that another pattern of the same entry names is guarded as it is."""
    others = Rights(mention.tools)
    return [name for name in tools if not others.allows(name)]


def _hint(near: Sequence[str]) -> str:
    return f" Did you mean {near[0]}?" if near else ""


def _all_of(provider: str, tools: Collection[str]) -> str:
    if not tools:
        return f" {provider} has none."
    if len(tools) > _MOST_SHOWN:
        return " `substrate tools` lists them."
    return f" {provider} has {', '.join(sorted(tools))}."
