"""The option `--quick`, which keeps every test that needs no daemon, and the first end-to-end test of each folder.

A test counts as end-to-end if it uses the fixture `new_box`, as every fixture that gives a daemon does. So a new test
or folder is sorted without anyone keeping a list.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only one end-to-end test of each folder")


@pytest.hookimpl(trylast=True)  # Tests that `-m` or `-k` leaves out must not be chosen.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    kept, dropped, folders_covered = [], [], set()
    for item in items:
        if "new_box" not in item.fixturenames:
            kept.append(item)
        elif item.path.parent in folders_covered:
            dropped.append(item)
        else:
            folders_covered.add(item.path.parent)
            kept.append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
