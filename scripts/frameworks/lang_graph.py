"""A streaming tool loop in LangGraph, on ChatOpenAI with its defaults."""

import shop
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

tools = [shop.get_order, shop.refund_order]
model = ChatOpenAI(model="gpt-4.1-mini", streaming=True).bind_tools(tools)
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(tools))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
shop.main(lambda: graph.compile().invoke({"messages": [("user", shop.TASK)]})["messages"][-1].text)
