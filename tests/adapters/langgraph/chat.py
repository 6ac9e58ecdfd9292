"""One conversation with a graph."""


class Chat:
    def __init__(self, app):
        self.app, self.client = app, app.as_user("t", "u")
        self.last = None

    async def say(self, *texts):
        """The answer to the last of these messages."""
        for text in texts:
            await self.ended(await self.start(text))
        return self.last.text

    async def start(self, text):
        return await self.client.start_chat_stream(text, "s")

    async def edit(self, text):
        return await self.ended(await self.client.edit(self.last.operation_id, text))

    async def regenerate(self):
        return await self.ended(await self.client.regenerate(self.last.operation_id))

    async def trigger(self, note):
        return await self.ended(await self.client.trigger("s", note))

    async def stop(self, started):
        await self.client.cancel_chat_operation(started.operation_id)
        await self.ended(started)
        assert self.last.status == "cancelled"

    async def ended(self, started):
        self.last = await self.client.wait(started.operation_id)
        return self.last.text

    async def until(self, started, kind):
        async for item in self.client.subscribe(started.operation_id):
            if item.event.type == kind:
                return
        raise AssertionError(f"The turn ended without {kind}.")

    async def events(self, kind):
        return [item.event for item in await self.app.replay(self.last.operation_id) if item.event.type == kind]
