import pytest

from tests.support.front_ends import AgUi, AiSdk
from tests.support.service import frames_of
from tests.support.turns import scripted


async def mention(api, route, mentions):
    """Send a message by one route, and wait for its turn if it gets one."""
    if route in ("ag-ui", "ai-sdk"):
        page = (AgUi if route == "ag-ui" else AiSdk)(api)
        response = await page.post(page.body([page.user("Hi")], mentions=mentions))
        assert response.is_error or [frame async for frame in frames_of(response)]
        return response
    path = "/chat" if route == "chat" else f"/operations/{await api.start()}/edit"
    response = await api.post(path, json={"message": "Hi", "mentions": mentions})
    if response.is_success:
        await api.frames(response.json()["operationId"])
    return response


@pytest.mark.parametrize("route", ["chat", "edit", "ag-ui", "ai-sdk"])
async def test_the_hosts_types_are_taken_and_others_refused(make_service, route):
    model = scripted(["Yes."], ["Yes."], ["Yes."])
    service = await make_service(model=model, mentions={"document": lambda ctx, id: f"{id} of {ctx.user_id}"})
    known = {"type": "document", "id": "d7", "displayName": "Terms"}
    assert (await mention(service.api, route, [known])).is_success
    assert "d7 of u1" in repr(model.requests[-1])

    refused = await mention(service.api, route, [known, {"type": "gene", "id": "g"}])
    path = "forwardedProps." * (route == "ag-ui") + "mentions.1.type"
    assert (refused.status_code, refused.json()["code"]) == (422, "VALIDATION_ERROR")
    assert refused.json()["errors"] == [
        {"path": path, "message": "Input should be 'strategy', 'experiment' or 'document'"}
    ]
