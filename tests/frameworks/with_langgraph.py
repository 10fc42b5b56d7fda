from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from tools import hold, send

model = ChatOpenAI(model="m").bind_tools([send])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([send]))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
for message, where in graph.compile().stream({"messages": ["Say hi."]}, stream_mode="messages"):
    if where["langgraph_node"] == "model" and message.content:
        print(message.content, end="")
        hold()
