"""Graphs that pause. Each takes a checkpointer and a list, to which its nodes add what they do."""

import operator
from typing import Annotated

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt


class State(MessagesState):
    facts: Annotated[list, operator.add]


class DeltaState(MessagesState):
    facts: Annotated[list, DeltaChannel(lambda old, writes: [*old, *(fact for write in writes for fact in write)])]


def step(done, name, *questions):
    def node(state):
        fact = "=".join([name, *(str(interrupt(question)) for question in questions)])
        done.append(fact)
        return {"facts": [fact]}

    return node


def report(state):
    return {"messages": [AIMessage(" ".join(sorted(set(state["facts"]))))]}


def line(saver=None, state=State, options=None, **nodes):
    graph = StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return graph.compile(checkpointer=saver, **options or {})


def fan(saver, done, state=State, **branches):
    graph = StateGraph(state).add_node("look", step(done, "look")).add_edge(START, "look").add_node(report)
    for name, node in branches.items():
        graph.add_node(name, node).add_edge("look", name).add_edge(name, "report")
    return graph.compile(checkpointer=saver)


def one(saver, done):
    return line(saver, look=step(done, "look"), pay=step(done, "pay", "Sure?"), report=report)


def three_in_a_node(saver, done):
    return line(saver, look=step(done, "look"), form=step(done, "form", "Name?", "Age?", "Town?"), report=report)


def parallel(saver, done, state=State):
    asking = {name: step(done, name, f"{name}?") for name in "abc"}
    return fan(saver, done, state, **asking, quiet=step(done, "quiet"))


def deltas(saver, done):
    return parallel(saver, done, DeltaState)


def sent(saver, done):
    graph = StateGraph(State).add_node("each", lambda name: step(done, name, f"{name}?")(None)).add_node(report)
    graph.add_conditional_edges(START, lambda _: [Send("each", name) for name in "abc"])
    return graph.add_edge("each", "report").compile(checkpointer=saver)


def _inner(done, name, saver=None):
    return line(
        saver,
        first=step(done, f"{name}0"),
        second=step(done, f"{name}1", f"{name}1?"),
        third=step(done, f"{name}2", f"{name}2?", f"{name}3?"),
    )


def nested(saver, done):
    return line(saver, look=step(done, "look"), outer=line(inner=_inner(done, "x")), report=report)


def nested_with_memory(saver, done):
    return line(saver, inner=_inner(done, "x", True), report=report)


def parallel_subgraphs(saver, done):
    return fan(saver, done, x=_inner(done, "x"), y=_inner(done, "y"))


def invoked_in_a_sync_node(saver, done):
    inner = [_inner(done, "x")]
    return line(saver, call=lambda state: inner[0].invoke(state), report=report)


def functional(saver, done):
    @task
    def do(name, *questions):
        return step(done, name, *questions)(None)["facts"][0]

    @entrypoint(checkpointer=saver)
    def flow(_):
        return report({"facts": [do("look").result(), do("a", "a?").result(), do("b", "b?").result()]})

    return flow


def before(saver, done):
    options = {"interrupt_before": ["pay", "ship"]}
    steps = {"look": step(done, "look"), "pay": step(done, "pay", "Sure?"), "ship": step(done, "ship")}
    return line(saver, options=options, **steps, report=report)


def after(saver, done):
    options = {"interrupt_after": ["look", "pay", "report"]}
    return line(saver, options=options, look=step(done, "look"), pay=step(done, "pay"), report=report)


def breakpoint_in_a_subgraph(saver, done):
    inner = line(options={"interrupt_before": ["ship"]}, pay=step(done, "pay", "Sure?"), ship=step(done, "ship"))
    return line(saver, look=step(done, "look"), inner=inner, report=report)


SHAPES = [
    one,
    three_in_a_node,
    parallel,
    deltas,
    sent,
    nested,
    nested_with_memory,
    parallel_subgraphs,
    invoked_in_a_sync_node,
    functional,
    before,
    after,
    breakpoint_in_a_subgraph,
]
