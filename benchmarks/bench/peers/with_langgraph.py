"""LangGraph with its SQLite checkpointer, sync durability, and messages in a delta channel."""

from contextlib import contextmanager
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer

CONFIG = {"configurable": {"thread_id": "session"}, "recursion_limit": 1_000_000}


class State(TypedDict):
    # The reducer that LangGraph itself gives for this channel.
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def saver_in(folder):
    return SqliteSaver.from_conn_string(str(folder / "checkpoints.db"))


def looping(waiting):
    """Adds one message in each step. An `invoke` for each would write three checkpoints."""
    builder = StateGraph(State)
    builder.add_node("add", lambda state: {"messages": [waiting.pop(0)]})
    builder.add_edge(START, "add")
    builder.add_conditional_edges("add", lambda state: "add" if waiting else END)
    return builder


@contextmanager
def appending(folder):
    waiting = []

    def add(texts):
        waiting.extend(HumanMessage(text, id=str(number)) for number, text in enumerate(texts))
        graph.invoke({"messages": []}, CONFIG, durability="sync")

    with saver_in(folder) as saver:
        saver.setup()
        graph = looping(waiting).compile(saver)
        yield add


def grow(folder, turns, text):
    waiting = []
    for number in range(turns):
        call = {"id": f"call_{number}", "name": "ipython", "args": {"code": f"# {text}"}}
        waiting.append(AIMessage("", tool_calls=[call], id=f"reply_{number}"))
        waiting.append(ToolMessage(text, tool_call_id=call["id"], id=f"result_{number}"))
    waiting.append(AIMessage("Done.", id="answer"))
    with saver_in(folder) as saver:
        prompt = {"messages": [HumanMessage("Work.", id="prompt")]}
        looping(waiting).compile(saver).invoke(prompt, CONFIG, durability="sync")


def opener(folder):
    graph = looping([]).compile()

    def read():
        with saver_in(folder) as graph.checkpointer:
            return graph.get_state(CONFIG).values["messages"]

    return read


def run_agent(folder, url, run_cell):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import ToolNode, tools_condition

    @tool
    def ipython(code: str) -> str:
        """Runs Python."""
        return run_cell(code)

    model = ChatOpenAI(model="script", base_url=url, api_key="none").bind_tools([ipython])
    builder = StateGraph(State)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([ipython]))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    with saver_in(folder) as saver:
        prompt = {"messages": [HumanMessage("Work.", id="prompt")]}
        builder.compile(saver).invoke(prompt, CONFIG, durability="sync")
