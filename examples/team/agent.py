"""A research team: a supervisor hands topics to actors, and a person reviews the brief.

cd examples/team && chidorictl run agent.py --model echo
"""

from chidori_client import chidori, run

TOPICS = ["write-ahead logs", "fencing tokens", "idempotency keys"]


async def main(input: dict) -> dict:
    topics = input.get("topics", TOPICS)
    team = [
        await chidori.actors.spawn(
            "researcher.py",
            {"topic": topic, "folder": f"notes/{number}", "pace": input.get("pace", 0)},
            name=f"researcher-{number}",
            restart="resume",  # After a failure, only the call that failed is made again.
            tools=[],
            workspace=f"notes/{number}",
        )
        for number, topic in enumerate(topics)
    ]
    findings = [await chidori.wait_signal("finding", sender=researcher) for researcher in team]
    brief = await chidori.prompt(await chidori.template("brief.j2", {"findings": [each.payload for each in findings]}))

    verdict = await chidori.input("Accept the brief?", choices=["yes", "no"], details=brief)
    for researcher in team:
        await researcher.send("verdict", verdict)
    kept = [(await researcher.join()).output for researcher in team]
    return {"brief": brief, "remembered": sum(kept)}


run(main)
