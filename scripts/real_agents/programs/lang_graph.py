"""LangGraph, streaming on Chat Completions. Dates: Fri Mar 06 2026."""

import sys
import uuid
from datetime import date

import desk
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

TODAY = f"{date.today():%a %b %d %Y}"


def open_ticket(title: str, opened_on: str) -> str:
    """Open a ticket, and return its id."""
    ticket_id = uuid.uuid4().hex
    desk.create(ticket_id, title, opened_on, TODAY)
    return f"Opened ticket {ticket_id}."


tools = [open_ticket, desk.close_ticket]
model = ChatOpenAI(model="gpt-4.1-mini", streaming=True).bind_tools(tools)
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(tools))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
messages = [("system", f"Today is {TODAY}. You run a help desk."), ("user", sys.argv[1])]
print(graph.compile().invoke({"messages": messages})["messages"][-1].text)
