"""Ask who will read it, outline for them, then write."""

from chidori_client import chidori, run


async def main() -> str:
    research = await chidori.workspace.read("research.md")
    readers = await chidori.input("Who is the note for?", choices=["users", "operators"])
    outline = await chidori.prompt(f"For {readers}: {research}", system="Outline a release note.")
    note = await chidori.prompt(outline, system="Write the release note from this outline.")
    await chidori.workspace.write("note.md", note)
    return note


run(main)
