from turnlog.commands.agent.context import ToolContext, TurnContext, for_call


def test_a_calls_context_is_what_its_constructor_makes_and_has_its_own_metadata():
    async def emit(event):
        pass

    turn = TurnContext(operation_id="op_1", metadata={"tags": ["a"]})
    made = for_call(turn, "c1", "search", emit)
    assert vars(made) == vars(ToolContext(**vars(turn), tool_call_id="c1", tool_name="search", emit=emit))
    assert type(made) is ToolContext and made.metadata["tags"] is not turn.metadata["tags"]
