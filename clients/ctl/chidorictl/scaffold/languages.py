"""The languages of a new project, and the commands that its user runs first."""

from enum import StrEnum


class Language(StrEnum):
    PYTHON = "python"
    TYPESCRIPT = "typescript"
    GO = "go"


_ENDINGS = {Language.PYTHON: "py", Language.TYPESCRIPT: "ts", Language.GO: "go"}
_INSTALL = {
    Language.PYTHON: "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
    Language.TYPESCRIPT: "npm install",
    Language.GO: "go mod tidy",
}
_TEST = {Language.PYTHON: ".venv/bin/pytest", Language.TYPESCRIPT: "npm test", Language.GO: "go test ./..."}


def terms(language: Language) -> dict[str, str]:
    """Return the file names and commands that differ by language, under the names that the README's template uses."""
    agent = f"agent.{_ENDINGS[language]}"
    run = f"chidorictl run {agent} --policy policy.toml --model echo"
    return {
        "agent": agent,
        "shop": f"shop.{_ENDINGS[language]}",
        "install": _INSTALL[language],
        "test": _TEST[language],
        "small_refund": f"{run} -i order=A1 -i message='It leaks'",
        "large_refund": f"{run} -i order=A2 -i message='It is torn'",
    }
