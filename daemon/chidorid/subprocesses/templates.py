"""Rendering Jinja templates in a child process. A template is an agent's code, and could use any time or memory."""

import asyncio
import resource
import sys
from contextlib import suppress
from typing import Any

import orjson

_MEMORY_BYTES = 2**30
_TIMEOUT_S = 10


class TemplateError(Exception):
    """A template is invalid, or has gone over the limit on time or memory."""


class Renderer:
    """Renders one template at a time. Its process starts on first use, and again after it has been killed."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    async def render(self, name: str, templates: dict[str, str], variables: dict[str, Any]) -> str:
        async with self._lock:
            if self._process is None or self._process.returncode is not None:
                pipe = asyncio.subprocess.PIPE
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    "-I",
                    __file__,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=asyncio.subprocess.DEVNULL,
                    env={},
                    limit=_MEMORY_BYTES,
                )
            assert self._process.stdin and self._process.stdout
            line = b""
            try:
                self._process.stdin.write(orjson.dumps([name, templates, variables]) + b"\n")
                with suppress(TimeoutError):
                    line = await asyncio.wait_for(self._process.stdout.readline(), _TIMEOUT_S)
            finally:
                if not line:
                    self.stop()
        match orjson.loads(line or b"null"):
            case {"text": str(text)}:
                return text
            case {"error": str(error)}:
                raise TemplateError(error)
        raise TemplateError(f"{name} took more than {_TIMEOUT_S} s or 1 GiB to render")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()


def _serve() -> None:
    """Run the child process: answer each line of JSON on stdin with one on stdout."""
    import minijinja

    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    for line in sys.stdin.buffer:
        name, templates, variables = orjson.loads(line)
        try:
            # The text is for a model, so nothing is HTML-escaped, whatever the file's extension.
            environment = minijinja.Environment(
                templates=templates, undefined_behavior="strict", auto_escape_callback=lambda _: False
            )
            answer = {"text": environment.render_template(name, **variables)}
        except minijinja.TemplateError as error:
            code = (error.template_source or "").encode()[slice(*error.range or (0, 0))].decode(errors="replace")
            answer = {"error": f"{error.message}: {code[:200]}" if code else error.message}
        sys.stdout.buffer.write(orjson.dumps(answer) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
