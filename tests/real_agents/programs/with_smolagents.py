import sys

from smolagents import CodeAgent, OpenAIModel

agent = CodeAgent(tools=[], model=OpenAIModel("gpt-4.1"), additional_authorized_imports=["pathlib", "subprocess"])
print(agent.run(sys.argv[1]))
