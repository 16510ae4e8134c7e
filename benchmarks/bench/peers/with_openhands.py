"""openhands-sdk: a local conversation with a `persistence_dir`, and nothing drawn on screen."""

import json
import uuid
from contextlib import closing, contextmanager

from openhands.sdk import LLM, Agent, Conversation, Message, TextContent
from openhands.sdk.event import ActionEvent, LLMConvertibleEvent, MessageEvent, ObservationEvent
from openhands.sdk.llm import MessageToolCall
from openhands.sdk.tool import (
    Action,
    Observation,
    Tool,
    ToolDefinition,
    ToolExecutor,
    register_tool,
)


class CellAction(Action):
    code: str


class CellObservation(Observation):
    pass


class CellExecutor(ToolExecutor):
    def __init__(self, run_cell):
        self.run_cell = run_cell

    def __call__(self, action, conversation=None):
        return CellObservation.from_text(self.run_cell(action.code))


class IpythonTool(ToolDefinition[CellAction, CellObservation]):
    @classmethod
    def create(cls, run_cell):
        types = {"action_type": CellAction, "observation_type": CellObservation}
        return [cls(description="Runs Python.", executor=CellExecutor(run_cell), **types)]


def new_agent(url=None, tools=()):
    return Agent(llm=LLM(model="openai/script", base_url=url, api_key="none"), tools=list(tools))


def opened(folder, agent):
    session = {"persistence_dir": folder, "conversation_id": uuid.UUID(int=1)}
    return closing(Conversation(agent, workspace=".", visualizer=None, **session))


def said(source, role, text):
    message = Message(role=role, content=[TextContent(text=text)])
    return MessageEvent(source=source, llm_message=message)


@contextmanager
def appending(folder):
    def add(texts):
        # `send_message` would also rewrite the state's file each time, with one more fsync.
        with conversation.state as state:
            for text in texts:
                state.append_event(said("user", "user", text))

    with opened(folder, new_agent()) as conversation:
        yield add


def grow(folder, turns, text):
    with opened(folder, new_agent()) as conversation:
        conversation.send_message("Work.")
        with conversation.state as state:
            for number in range(turns):
                add_turn(state, f"call_{number}", text)
            state.append_event(said("agent", "assistant", "Done."))


def add_turn(state, call_id, text):
    code, named = f"# {text}", {"tool_name": "ipython", "tool_call_id": call_id}
    arguments = json.dumps({"code": code})
    call = MessageToolCall(id=call_id, name="ipython", arguments=arguments, origin="completion")
    action = ActionEvent(
        thought=[], action=CellAction(code=code), tool_call=call, llm_response_id=call_id, **named
    )
    state.append_event(action)
    result = CellObservation.from_text(text)
    state.append_event(ObservationEvent(observation=result, action_id=action.id, **named))


def opener(folder):
    agent = new_agent()

    def read():
        with opened(folder, agent) as conversation:
            return LLMConvertibleEvent.events_to_messages(conversation.state.view.events)

    return read


def run_agent(folder, url, run_cell):
    register_tool("ipython", *IpythonTool.create(run_cell))
    with opened(folder, new_agent(url, [Tool(name="ipython")])) as conversation:
        conversation.send_message("Work.")
        conversation.run()
