"""Which names count as close."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate.policy.naming.spelling import resembling, slips

TOOLS = ["pay", "refund", "read_file", "read_files", "write_file", "delete_file", "delete_folder", "listUsers"]
NAMES = st.text("abcdef", min_size=4, max_size=12)


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [
        ("pya", ["pay"]),
        ("PAY", ["pay"]),
        ("payment", ["pay"]),
        ("read_fils", ["read_file", "read_files"]),
        ("file_write", ["write_file"]),
        ("delete", ["delete_file", "delete_folder"]),
        ("delet_f*r", ["delete_folder"]),
        ("list_users", ["listUsers"]),
        ("refunding", ["refund"]),
        ("launch", []),
        ("x*", []),
    ],
)
def test_what_a_wrong_name_resembles(wrong, meant):
    assert resembling(wrong, TOOLS) == meant


@given(NAMES, st.data())
def test_any_one_slip_of_the_hand_is_traced_back(name, data):
    at, letter = data.draw(st.integers(0, len(name) - 2)), data.draw(st.sampled_from("az"))
    before, here, following, after = name[:at], name[at], name[at + 1], name[at + 2 :]
    for middle in (following, letter + following, letter + here + following, following + here):
        assert slips(before + middle + after, [name]) == [name]


@given(st.text("ab*?", max_size=5), st.text("ab", max_size=6))
def test_a_glob_of_few_letters_is_close_only_to_what_it_matches(glob, name):
    if sum(map(str.isalpha, glob)) < 3:
        assert bool(slips(glob, [name])) == fnmatchcase(name, glob)
