"""The `substrate` command. Most commands call one built-in tool, and each group of them has a file or a folder.

A command returns an `Answer`: its data, for `--json`, and a view of that for people. Begin with `group`, a short one.

main       The entry point, and how an error is reported.
commands   Which module has which command. Only the one that was asked for is loaded.
options    `Commands`, which gives a function the shared options and shows its answer.
output     Answers and views, and the one place that prints them.
session    A command's connection to its broker.
arguments  Values as people write them: JSON, files, durations and times.
edits      What the commands that change the config file share.
"""
