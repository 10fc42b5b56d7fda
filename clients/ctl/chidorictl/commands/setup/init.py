"""`chidorictl init`, which writes a new project."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidorictl.arguments.options import Json, text
from chidorictl.scaffold import languages, origins, project, supplies
from chidorictl.scaffold.languages import Language
from chidorictl.views.output import say, show, show_json


def init(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The project's folder, which is made if need be. Default: this one.")
    ] = Path(),
    language: Annotated[
        Language, Option("-l", "--language", metavar="|".join(Language), help="The agent's language.")
    ] = Language.PYTHON,
    origin: Annotated[
        str,
        Option(
            "--from",
            metavar="DIR|URL",
            callback=text,
            help="Take the SDK from this checkout, dist folder or git URL. Default: where chidorictl came from.",
        ),
    ] = "",
    json: Json = False,
) -> None:
    """Write a small project: an agent, its policy, a recorded test that needs no key, and a CI job.

    It overwrites nothing, and prints the commands to run next.

    \b
    chidorictl init my-agent --language typescript
    """
    text(str(folder))
    template = project.template(language)
    project.check_room(folder, template)  # Getting the SDK may take a while, so refuse early.
    files = project.supplied(template, language, supplies.gather(origins.choose(origin), language))
    kept = project.check_room(folder, files)
    files = {name: files[name] for name in sorted(files) if name not in kept}
    project.write(folder, files)

    terms = languages.terms(language)
    commands = [terms[name] for name in ("install", "test", "small_refund", "large_refund")]
    if folder.resolve() != Path.cwd():
        commands.insert(0, f"cd {shlex.quote(f'./{folder}' if str(folder).startswith('-') else str(folder))}")
    for note in _notes(folder, kept):
        say(note)
    if json:
        show_json({"path": str(folder.resolve()), "language": language, "files": list(files), "next": commands})
        return
    show(f"wrote {', '.join(dict.fromkeys(_top(name) for name in files))}")
    show("\nInstall it, test it, and try a small refund and one that needs your approval:\n")
    show("\n".join(f"  {command}" for command in commands))


def _top(name: str) -> str:
    return "".join(name.partition("/")[:2])


def _notes(folder: Path, kept: list[str]) -> list[str]:
    notes = [f"{folder / name} exists, and was left as it is" for name in kept]
    above = (each for each in (folder.resolve(), *folder.resolve().parents) if (each / ".git").exists())
    if (repository := next(above, None)) and repository != folder.resolve():
        notes.append(f"GitHub looks for CI jobs only at the top of {repository}; run `git init` in the project")
    if not shutil.which("chidorictl"):
        notes.append("the project's test needs chidorictl on your PATH; activate the environment that has it")
    return notes


COMMANDS = (init,)
