import sys

from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend

agent = create_deep_agent("anthropic:claude-sonnet-4-5", backend=LocalShellBackend(".", inherit_env=True))
print(agent.invoke({"messages": sys.argv[1]})["messages"][-1].text)
