# Replays the agent against its recorded runs. This needs no key, and costs no model call.
name: agent
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r .github/requirements.txt
      - run: pip install -r requirements.txt
      - run: pytest
