"""The daemon reads `.gitignore` files as git does."""

import random
import subprocess
import time

from chidorid.folders.git_ignore import IgnoreRules

NAMES = ["a", "b", "ab", "a.py", "#a", "!b", "a ", "*", "[a]"]
PARTS = [*NAMES, "**", "**", "*", "*.py", "a*", "?", "[ab]", "[!a]", "[^a]", "[a-b]*", r"\#a", r"\!b", r"a\ ", r"\*"]


def test_random_rules_ignore_the_same_paths_as_in_git(tmp_path):
    chance = random.Random(1)

    def pattern():
        body = "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/"]) + body + chance.choice(["", "", "/", "  ", "\r"])

    files, paths = {}, set()
    for case in range(300):
        for folder in (f"{case}", f"{case}/a"):
            files[f"{folder}/.gitignore"] = "\n".join(pattern() for _ in range(4)).encode()
            (tmp_path / folder).mkdir()
            (tmp_path / folder / ".gitignore").write_bytes(files[f"{folder}/.gitignore"])
        paths |= {"/".join([str(case), *chance.choices(NAMES, k=chance.randint(1, 4))]) for _ in range(30)}
        paths.discard(f"{case}/a")
    env = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, env=env, check=True)
    check = ["git", "check-ignore", "-z", "--stdin"]
    ignored = subprocess.check_output(check, cwd=tmp_path, env=env, input="\0".join(paths), text=True).split("\0")[:-1]
    rules = IgnoreRules(lambda path: files.get(path, b""))
    assert set(filter(rules.ignores, paths)) == set(ignored)
    assert 0.1 < len(ignored) / len(paths) < 0.9


def test_patterns_with_many_wildcards_stay_quick():
    rules = IgnoreRules(lambda path: b"*a" * 50 + b"b\n" + b"**/a/" * 50 + b"b" if path == ".gitignore" else b"")
    began = time.process_time()
    assert not rules.ignores("a" * 250) and not rules.ignores("a/" * 100 + "a")
    assert time.process_time() - began < 2
