"""activegraph on its SQLite store. It has no conversation, so a message is one object."""

from contextlib import closing, contextmanager

from activegraph import Graph, Runtime, llm_behavior, tool
from pydantic import BaseModel


def new_runtime(folder, as_shipped=False, **options):
    runtime = Runtime(Graph(), persist_to=str(folder / "run.db"), **options)
    if not as_shipped:
        # It sets NORMAL, which does not fsync a commit, and has no option for that.
        runtime.graph.store._conn.execute("PRAGMA synchronous=FULL")
    return runtime


@contextmanager
def appending(folder, as_shipped=False):
    graph = new_runtime(folder, as_shipped).graph

    def add(texts):
        for text in texts:
            graph.add_object("message", {"role": "user", "content": text})

    with closing(graph.store):
        yield add


def grow(folder, turns, text):
    runtime = new_runtime(folder, as_shipped=True)
    graph = runtime.graph
    graph.add_object("message", {"role": "user", "content": "Work."})
    for number in range(turns):
        call = f"call_{number}"
        graph.add_object("message", {"role": "assistant", "call": call, "code": f"# {text}"})
        graph.add_object("message", {"role": "tool", "call": call, "content": text})
    graph.add_object("message", {"role": "assistant", "content": "Done."})
    runtime.run_until_idle()
    graph.store.close()


def opener(folder):
    def read():
        graph = Runtime.load(str(folder / "run.db")).graph
        with closing(graph.store):
            return graph.all_objects()

    return read


def run_agent(folder, url, run_cell):
    from activegraph.llm import OpenAIProvider
    from openai import OpenAI

    class Cell(BaseModel):
        code: str

    class Result(BaseModel):
        output: str

    @tool(name="ipython", description="Runs Python.", input_schema=Cell, output_schema=Result)
    def ipython(cell, context):
        return Result(output=run_cell(cell.code))

    @llm_behavior(on=["goal.created"], model="script", tools=[ipython], max_tool_turns=100)
    def agent(event, graph, context, answer):
        graph.add_object("message", {"role": "assistant", "content": answer})

    provider = OpenAIProvider(client=OpenAI(base_url=url, api_key="none"))
    runtime = new_runtime(folder, as_shipped=True, llm_provider=provider)
    with closing(runtime.graph.store):
        runtime.run_goal("Work.")
