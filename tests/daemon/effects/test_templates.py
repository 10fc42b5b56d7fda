"""Templates come from the run's recorded source, and a bad one gives a recorded error."""

import pytest

from chidori_client import InvalidCall, TemplateError, chidori


def test_an_undefined_variable_or_a_runaway_template_is_a_recorded_error(attached):
    async def main():
        with pytest.raises(TemplateError, match=r"undefined.*nmae"):
            await chidori.template("Hi {{ user.nmae }}", {"user": {"name": "Ada"}})
        with pytest.raises(TemplateError, match="1 GiB"):
            await chidori.template(
                "{% set n = namespace(s='x') %}{% for _ in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
            )
        return await chidori.template("{{ a }} & {{ b | join('<') }}", {"a": "<x>", "b": [1, 2]})

    assert attached.run(main) == attached.replay(main) == "<x> & 1<2"


def test_a_template_file_and_what_it_includes_are_pinned_with_the_source(box):
    box.write("prompts/ask.md", "{% include 'tone.txt' %} {{ topic }}")
    (box.project / "prompts/tone.txt").write_bytes(b"\xef\xbb\xbfBe\r\nbrief:")
    box.agent("""
        async def main():
            return await chidori.template("prompts/ask.md", {"topic": await chidori.input("Topic?")})
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.write("prompts/tone.txt", "Be\nwordy:")
    box.ctl("answer", "r", "tides")
    assert box.json("wait", "r")["output"] == "Be\nbrief: tides"
    assert "[-brief:-]{+wordy:+}" in box.ctl("replay", "agent.py", "r", code=3).stderr


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def test_a_template_is_read_from_a_file_of_any_name(project):
    for name in ("my prompts/a.md", "b.yaml", "PROMPT"):
        project.write(name, "Hello {{ name }}")
    project.agent("""
        async def main():
            ada = {"name": "Ada"}
            return [
                await chidori.template("my prompts/a.md", ada),
                await chidori.template("b.yaml", ada),
                await chidori.template("PROMPT", ada),
            ]
    """)
    assert project.json("run", "agent.py")["output"] == ["Hello Ada"] * 3


def test_a_path_to_no_template_is_an_error_and_a_sentence_is_text(attached):
    async def main():
        for path in ("my prompts/a.md", "b.yaml", "my notes.TXT", "prompts/ask", "prompts/{name}.j2", "a b/c.vm"):
            with pytest.raises(InvalidCall, match="is not in the run's source"):
                await chidori.template(path)
        for text in ("Hello", "Be brief.", "Say yes/no", "Visit example.com", "https://a.test/b.md", "word " * 100):
            assert await chidori.template(text) == text
        return [await chidori.template("Read {{ name }}.md", {"name": "a"}), await chidori.template("Read a.md\n")]

    assert attached.run(main) == ["Read a.md", "Read a.md"]
